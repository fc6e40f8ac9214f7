"""Printing a measured figure beside its target."""


def show(what, measured, *, at_most=None, at_least=None, form="{:.3f}"):
    line = f"{what:<62}{form.format(measured):>12}"
    if at_most is not None:
        line += f"   at most {form.format(at_most)}: {'met' if measured <= at_most else 'MISSED'}"
    if at_least is not None:
        line += (
            f"   at least {form.format(at_least)}: {'met' if measured >= at_least else 'MISSED'}"
        )
    print(line, flush=True)
