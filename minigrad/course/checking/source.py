"""Read a wrong answer's code for slips of Python, which show in no particular number.

What is found is only ever said beside a failed check. It never changes a mark.
"""

import ast
import inspect
import textwrap
from collections.abc import Collection, Iterator
from typing import Any

# Calls that change nothing, so that it is a slip to throw their result away.
PURE = {
    *("sum", "mean", "reshape", "squeeze", "astype", "detach", "item", "clamp", "clip", "mul"),
    *("div", "masked_fill", "sorted", "reversed", "concatenate", "no_grad", "union", "float"),
}


def slips(answer: Any, unneeded: Collection[str] = ()) -> list[str]:
    """What looks unintended in a function. `unneeded` are names that it may leave unused."""
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(answer))).body[0]
    except (OSError, TypeError, SyntaxError):  # its source is not to be had
        return []
    if not isinstance(function, ast.FunctionDef):
        return []
    found = [slip for node in ast.walk(function) for slip in _slips_at(node)]
    read = _names_read(function)
    unused = [f"`{a.arg}`" for a in function.args.args if a.arg not in {*read, *unneeded}]
    if unused:
        found.append(f"It never uses {' or '.join(unused)}.")
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Name(name)]) if name not in {*read, *unneeded, "_"}:
                if not any(ast.unparse(node) in slip for slip in found):
                    found.append(f"After `{ast.unparse(node):.60}`, `{name}` is never used.")
    return found


def _slips_at(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Expr(ast.Attribute() as method):
            yield f"`{ast.unparse(method)}` is named but never called. Add `()`."
        case ast.Expr(ast.BinOp() | ast.Compare() as value):
            yield _thrown_away(value)
        case ast.Expr(ast.Call(ast.Attribute(attr="no_grad")) as value):
            yield f"`{ast.unparse(value)}` does nothing by itself. It needs a `with` block."
        case ast.Expr(ast.Call(ast.Attribute(attr=name) | ast.Name(name)) as value):
            if name in PURE or name == "checkpoint":
                yield _thrown_away(value)
        case ast.Assign([left], ast.UnaryOp(ast.UAdd()) | ast.BinOp(ast.UnaryOp(ast.UAdd()))):
            yield f"`{ast.unparse(left)} =+ ...` assigns. To add, write `+=`."
        case ast.BinOp(op=ast.BitXor(), right=ast.Constant(2 | 3 | 0.5)) | ast.BinOp(
            ast.Constant(2), ast.BitXor()
        ):
            yield f"In `{ast.unparse(node)}`, `^` is not a power. Write `**`."
        case ast.BinOp(op=ast.Add(), right=ast.BinOp(ast.Constant(1), ast.Mod())):
            yield f"In `{ast.unparse(node)}`, `%` comes before `+`. Add brackets."
        case ast.BinOp(ast.BinOp(op=ast.Pow(), right=ast.Constant(1)), ast.Div()):
            yield f"In `{ast.unparse(node)}`, `**` comes before `/`. Add brackets."
        case ast.For(body=[*_, ast.Return()]) | ast.While(body=[*_, ast.Return()]):
            if not any(isinstance(inner, ast.Continue) for inner in ast.walk(node)):
                yield "A `return` is inside a loop, which therefore ends in its first round."
        case ast.For(ast.Name(name), body=body):
            match _last_statement(body):
                case ast.Assign([ast.Name(target)]) as statement if target == name:
                    yield (
                        f"`{ast.unparse(statement)}` only gives the name `{name}` a new value. "
                        "The object that it stood for is unchanged."
                    )


def _thrown_away(value: ast.expr) -> str:
    return f"`{ast.unparse(value)}` makes a new value and throws it away. Assign it to something."


def _last_statement(body: list[ast.stmt]) -> ast.stmt:
    last = body[-1]
    return _last_statement(last.body) if isinstance(last, ast.If) else last


def _names_read(tree: ast.AST) -> set[str]:
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    updated = [node.target for node in ast.walk(tree) if isinstance(node, ast.AugAssign)]
    return {name.id for name in names if isinstance(name.ctx, ast.Load) or name in updated}
