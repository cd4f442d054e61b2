"""Published transformers, with their trained weights."""

from torch import Tensor, nn

from .model import Input, Model
from .text import TOKENS, normal, with_past, wrapped

BERT = "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "openai-community/gpt2"
WHISPER = "openai/whisper-tiny"
PIXELS = (Input("pixel_values", ("batch", 3, 224, 224)),)
OPEN_PIXELS = (Input("pixel_values", ("batch", 3, "height", "width")),)
SPECTROGRAM = (Input("input_features", ("batch", 80, 3000), normal),)
TRANSCRIPT = (TOKENS[0], Input("encoder_hidden_states", ("batch", 1500, 384), normal))


def pretrained(kind: str, name: str) -> nn.Module:
    import transformers

    return getattr(transformers, kind).from_pretrained(name).eval()


def bert() -> Model:
    return wrapped(pretrained("BertModel", BERT), TOKENS, ["last_hidden_state", "pooler_output"])


def minilm() -> Model:
    return wrapped(pretrained("BertModel", MINILM), TOKENS, ["last_hidden_state"])


def gpt2() -> Model:
    return with_past(pretrained("GPT2LMHeadModel", GPT2))


def vit() -> Model:
    net = pretrained("ViTForImageClassification", "google/vit-base-patch16-224")
    return wrapped(net, PIXELS, ["logits"])


def detr() -> Model:
    net = pretrained("DetrForObjectDetection", "facebook/detr-resnet-50")
    return wrapped(net, OPEN_PIXELS, ["logits", "pred_boxes"])


def whisper_encoder() -> Model:
    return wrapped(pretrained("WhisperModel", WHISPER).encoder, SPECTROGRAM, ["last_hidden_state"])


class WhisperDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = pretrained("WhisperForConditionalGeneration", WHISPER)

    def forward(self, ids: Tensor, sound: Tensor) -> Tensor:
        # With no mask, the decoder looks for packed sequences, which TorchScript cannot export.
        mask = ids.new_ones(ids.shape)
        states = self.net.model.decoder(ids, mask, encoder_hidden_states=sound, use_cache=False)
        return self.net.proj_out(states.last_hidden_state)


def whisper_decoder() -> Model:
    return Model(WhisperDecoder().eval(), TRANSCRIPT, ["logits"])
