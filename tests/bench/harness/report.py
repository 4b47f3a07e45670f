"""Prints comparisons and the table of targets from their JSON form."""


def number(value):
    """Three significant digits, and no exponent for a large value."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def bound(target):
    limits = [("at least", target["at_least"]), ("at most", target["at_most"])]
    return ", ".join(f"{words} {limit:g}" for words, limit in limits if limit is not None)


def row_label(record):
    return " -o ".join([record["name"], *filter(None, [",".join(record["options"])])])


def print_comparison(comparison):
    print(f"  {comparison['title']}, {comparison['unit']}")
    width = max(map(len, comparison["figures"]), default=0)
    for name, figure in comparison["figures"].items():
        spread = f"({number(figure['low'])} to {number(figure['high'])})"
        words = [f"{name:{width}} {number(figure['median']):>7} {spread}"]
        if figure["cpu_seconds"] is not None:
            words.append(f"cpu={number(figure['cpu_seconds'])}s")
        for key, value in figure["details"].items():
            words.append(f"{key}={number(value) if isinstance(value, float) else value}")
        print("   ", *words)
    for name, problem in comparison["problems"].items():
        print(f"    {name} {problem}")
    print(end="", flush=True)


def problems(record):
    """What kept a row, or some of its contenders, from running."""
    found = [record["problem"]] if record["problem"] else []
    for comparison in record["comparisons"]:
        found += [f"{name} {problem}" for name, problem in comparison["problems"].items()]
    return list(dict.fromkeys(found))


def failed(record):
    """Whether anything in the row failed, as opposed to being skipped or too slow."""
    found = [record["problem"] or ""]
    for comparison in record["comparisons"]:
        found += comparison["problems"].values()
    return any(problem.startswith("failed") for problem in found)


def print_targets(results):
    print("\n== Targets")
    for record in results["rows"]:
        print(f"{row_label(record)} ({record['seconds']} s)")
        for target in record["targets"]:
            verdict = target["verdict"] if results["measurement"] else "-"
            value = number(target["value"])
            print(f"  {target['text']:56} {value:>7}  {bound(target):13} {verdict}".rstrip())
        for problem in problems(record):
            print(f"  {problem.splitlines()[0][:110]}")
    if not results["measurement"]:
        print("A rehearsal against the driver's test double: none of this is a measurement.")
