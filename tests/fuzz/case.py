"""One kernel with all that is needed to run it again."""

import dataclasses
import functools
import json
import re

# Functions that a kernel may call; each is added to the source only if it is named.
HELPERS = {
    "pick": """
def pick(c, x, y):
    if c > 2:
        return x
    if c < 0:
        if c == -1:
            return tl.maximum(x, y).to(x.dtype)
        x = tl.minimum(x, y).to(x.dtype)
    if c == 1:
        return y
    else:
        return x
""",
    "search": """
def search(c, x, y):
    for i in range(3):
        if i == c:
            return y
        y = tl.minimum(x, y).to(x.dtype)
    return x
""",
    "with_items": """
def with_items(x, index, value):
    y = x[...]
    y[*index] = value
    return y
""",
    "between": """
def between(low, x, high):
    return low <= x < high
""",
    "among": """
def among(x):
    return x in (1, 2, -3) or not x
""",
    "either": """
def either(x, y):
    return (x or y) + (x and y)
""",
    "multiply": """
def multiply(a, b):
    return a * b
""",
    "intersect": """
def intersect(a, b):
    return a & b
""",
    "chain": """
def chain(a, b, c, d):
    return a * c, b * c + d
""",
    "corner": """
def corner(a, b, c, d, e, f):
    return a * d, a * e + b * f, c * f
""",
    "spread": """
def spread(low, high, other_low, other_high):
    return tl.minimum(low, other_low), tl.maximum(high, other_high)
""",
}


@dataclasses.dataclass(frozen=True)
class Case:
    body: str
    scalars: dict  # name: value
    buffers: dict  # name: (dtype, elements by which its address is off alignment)
    grid: list
    num_warps: int
    num_stages: int
    disabled: str
    target: str
    options: dict = dataclasses.field(default_factory=dict)  # of the launch, apart from the two above
    checked: bool = False  # with TILEPY_CHECK, which must not find fault with it
    views: dict = dataclasses.field(default_factory=dict)  # name: (buffer, the element at which it starts)

    @functools.cached_property
    def words(self):
        return set(re.findall(r"\w+", self.body))

    def parameters(self):
        return [name for name in (*self.buffers, *self.views, *self.scalars) if name in self.words]

    def used_buffers(self):
        viewed = {buffer for name, (buffer, _) in self.views.items() if name in self.words}
        return [name for name in self.buffers if name in self.words or name in viewed]

    def source(self):
        helpers = [f"@jit{text}\n" for name, text in HELPERS.items() if name in self.words]
        lines = "".join(f"    {line}\n" for line in self.body.splitlines())
        return f"{''.join(helpers)}@jit\ndef kernel({', '.join(self.parameters())}):\n{lines}"

    def dumps(self):
        """The body, after a comment that holds the rest."""
        fields, used = dataclasses.asdict(self), self.parameters() + self.used_buffers()
        for table in ("scalars", "buffers", "views"):
            fields[table] = {name: value for name, value in fields[table].items() if name in used}
        body = fields.pop("body")
        return f"# {json.dumps(fields)}\n{body}\n"


def read_cases(text):
    """Of what `dumps` wrote, with comments between that start with two hashes."""
    parts = re.split(r"^# (\{.*)\n", re.sub(r"(?m)^##.*\n", "", text), flags=re.MULTILINE)
    return [Case(body=body.strip(), **json.loads(head)) for head, body in zip(parts[1::2], parts[2::2], strict=True)]
