"""Kiln's peers on a GPU: a torch module in FP16, through torch.compile or fused cuDNN calls."""

import copy
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

Forward = Callable[..., list[Tensor]]


class InHalf(nn.Module):
    """Takes and gives the model's own types and layouts, as an engine does."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module.cuda().half().to(memory_format=torch.channels_last)

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        results = self.module(*map(narrowed, inputs))
        if isinstance(results, Tensor):
            results = [results]
        return [result.float().contiguous() for result in results]


def narrowed(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        return x
    return x.to(torch.half, memory_format=torch.channels_last) if x.dim() == 4 else x.half()


def with_norms_folded(module: nn.Module) -> nn.Module:
    """Takes a batch norm that is declared after a convolution to follow it. Outputs are checked."""
    module = copy.deepcopy(module).eval()
    for parent in list(module.modules()):
        for (name, conv), (next_name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, next_name, nn.Identity())
    return module


def compiled(module: nn.Module, before_first_run: Callable[[], None]) -> Forward:
    """`before_first_run` is called after compiling and before any kernel is chosen by timing."""
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx

    def backend(graph: fx.GraphModule, inputs: Sequence[Tensor]) -> Any:
        code = compile_fx(graph, inputs)
        before_first_run()
        return code

    config.freezing = True
    return torch.compile(InHalf(with_norms_folded(module)), backend=backend, dynamic=False)


class ConvolutionAndRelu(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        conv = self.conv
        window = conv.stride, conv.padding, conv.dilation, conv.groups
        if residual is None:
            return torch.cudnn_convolution_relu(x, conv.weight, conv.bias, *window)
        return torch.cudnn_convolution_add_relu(x, conv.weight, residual, 1, conv.bias, *window)


class Fuser:
    """Replaces relu(conv(x)) and relu(conv(x) + residual) with cuDNN's fused calls."""

    def __init__(self, traced: fx.GraphModule) -> None:
        self.traced = traced
        for node in list(traced.graph.nodes):
            if self.calls(node, nn.Identity):
                node.replace_all_uses_with(node.args[0])
                traced.graph.erase_node(node)
        for node in list(traced.graph.nodes):
            if self.calls(node, nn.ReLU) or node.target in (torch.relu, nn.functional.relu):
                self.fuse(node)
        traced.recompile()

    def calls(self, node: Any, kind: type[nn.Module]) -> bool:
        is_call = isinstance(node, fx.Node) and node.op == "call_module"
        return is_call and isinstance(self.traced.get_submodule(node.target), kind)

    def fuse(self, relu: Any) -> None:
        total = relu.args[0]
        conv, *residual = total.args if total.target in (operator.add, operator.iadd) else [total]
        if residual and not self.calls(conv, nn.Conv2d):
            conv, residual = residual[0], [conv]
        if not self.calls(conv, nn.Conv2d) or len(conv.users) > 1 or len(total.users) > 1:
            return
        name = f"fused_{conv.name}"
        self.traced.add_module(name, ConvolutionAndRelu(self.traced.get_submodule(conv.target)))
        graph = self.traced.graph
        with graph.inserting_before(relu):
            relu.replace_all_uses_with(graph.call_module(name, (conv.args[0], *residual)))
        for node in dict.fromkeys([relu, total, conv]):
            graph.erase_node(node)


def fused_cudnn(module: nn.Module) -> Forward | None:
    """The module run eagerly, with fused calls if torch.fx traces it. None if cuDNN has no part."""
    module = with_norms_folded(module)
    if not any(isinstance(layer, nn.Conv2d) for layer in module.modules()):
        return None
    try:
        traced = fx.symbolic_trace(module)
    except (fx.proxy.TraceError, TypeError, RuntimeError):
        return InHalf(module)
    return InHalf(Fuser(traced).traced)


def replayed(forward: Forward, feeds: Sequence[Sequence[Tensor]]) -> Callable[[int], list[Tensor]]:
    """One CUDA graph for each set of input buffers, so that no input is copied."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        forward(*feeds[0])
    torch.cuda.synchronize()
    pool = torch.cuda.graph_pool_handle()
    graphs, results = [], []
    for feed in feeds:
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.stream(stream):
            graphs[-1].capture_begin(pool)
            results.append(forward(*feed))
            graphs[-1].capture_end()

    def run(index: int) -> list[Tensor]:
        graphs[index].replay()
        return results[index]

    return run
