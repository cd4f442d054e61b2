"""Print docs/tensorflow-operators.md from the importer's own table."""

from itertools import count, groupby, takewhile

from tensorkiln import _native

HEAD = """# TensorFlow operators

Kiln imports these {total} operators, for both devices. [TensorFlow models](tensorflow.md) has their
limits. `PYTHONPATH=python python3 scripts/tensorflow_operators.py` prints this page.

| | Operators |
| --- | --- |"""

pointers = takewhile(bool, map(_native.lib.kiln_tensorflow_operator, count()))
names = sorted(map(_native.text, pointers), key=str.lower)
print(HEAD.format(total=len(names)))
for letter, group in groupby(names, lambda name: name[0]):
    print(f"| {letter} | {', '.join(group)} |")
