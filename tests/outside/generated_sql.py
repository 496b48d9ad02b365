"""Makes a random query from a seed, and the events that it reads. Each query has only one right answer."""

import json
import random
from dataclasses import dataclass

from harness import EVENTS

INTEGER, TEXT, DATE, TIME, BOOLEAN = "bigint", "text", "date", "timestamptz", "boolean"
DAYS = ["2026-03-01", "2026-03-02", "2026-03-03", "2026-03-04"]
CONSTANTS = {
    INTEGER: ["0", "1", "2", "3", "5"],
    TEXT: ["'a'", "'b'", "'c'", "'d'"],
    DATE: [f"DATE '{day}'" for day in DAYS],
    TIME: [f"TIMESTAMPTZ '{day} 0{hour}:00:00+00'" for day in DAYS for hour in (0, 4)],
    BOOLEAN: ["true", "false"],
}
# The optimizer knows that an event's type, date and time are never NULL. Dates and times rule files out.
TABLES = {
    EVENTS: {
        INTEGER: ["row_count", "rejected_rows", "duration_ms"],
        TEXT: ["event_type", "resource_id", "run_id", "author"],
        DATE: ["event_date"],
        TIME: ["occurred_at"],
    },
    "runs": {INTEGER: ["row_count", "attempt"], TEXT: ["resource_id", "run_id"], DATE: ["run_date"], TIME: ["started_at", "ended_at"]},
}
COMPARISONS = ["=", "=", "=", "<>", "<", "<=", ">", ">="]


def events():
    """A file for each day. Their ranges differ and some columns are all NULL, so that statistics can rule a file out."""
    rng, lines = random.Random(1), []
    counts = [[0, 1, 1, None, 0], [1, 2, 3, 3, 2], [None] * 5, [2, 3, 5, None, 5]]
    for day, numbers, texts in zip(DAYS, counts, ["ab", "abc", "c", "bcd"], strict=True):
        for hour, number in enumerate(numbers):
            event = {"occurred_at": f"{day}T0{hour}:00:00Z", "event_type": rng.choice(texts), "destination_id": "acme", "resource_type": "job"}
            event |= {name: rng.choice([*texts, None]) for name in ["resource_id", "run_id", "author"]}
            metrics = {"rows": number, "rows_rejected": rng.choice([0, 1, 2, None]), "duration_ms": rng.randrange(6)}
            lines.append(event | {"metrics": metrics} | ({"event_type": "run.completed"} if hour < 2 else {}))
    return "".join(json.dumps(line) + "\n" for line in lines)


@dataclass(frozen=True)
class Value:
    sql: str
    type: str


@dataclass(frozen=True)
class Query:
    sql: str
    is_ordered: bool


def generate(seed):
    return Generator(seed).statement()


class Generator:
    """`columns` are those that an expression can use, and `outer` those of the queries around it."""

    def __init__(self, seed):
        self.rng, self.aliases, self.named = random.Random(seed), 0, {}
        # How many more SELECTs and joins the query may have. Most are small, since a small one is quick and easy to read.
        self.budget = self.rng.choice([1, 1, 2, 2, 2, 3, 3, 4])

    def chance(self, probability):
        return self.rng.random() < probability

    def spend(self, probability):
        is_spent = self.budget > 0 and self.chance(probability)
        self.budget -= is_spent
        return is_spent

    def some(self, items, most):
        return self.rng.sample(items, self.rng.randint(1, min(most, len(items))))

    def any_type(self):
        return self.rng.choices([INTEGER, TEXT, DATE, TIME, BOOLEAN], [12, 6, 1, 1, 1])[0]

    def row_types(self):
        return [INTEGER, *(self.any_type() for _ in range(self.rng.randrange(3)))]

    def alias(self):
        self.aliases += 1
        return f"t{self.aliases}"

    def statement(self):
        start = ""
        if self.spend(0.15):
            types = self.row_types()
            start, self.named = f"WITH w AS ({self.query(types, [])}) ", {"w": types}
        elif self.spend(0.02):
            seed, union = self.query([INTEGER], []), self.rng.choice(["UNION", "UNION ALL"])
            step = f"SELECT c0 + 1 FROM w WHERE c0 BETWEEN 0 AND 4 AND {self.condition([Value('w.c0', INTEGER)], [Value('w.c0', INTEGER)])}"
            start, self.named = f"WITH RECURSIVE w AS (SELECT c0::bigint AS c0 FROM ({seed}) AS seed {union} {step}) ", {"w": [INTEGER]}
        types = [self.any_type() for _ in range(self.rng.randint(1, 3))]
        body = self.body(types, [])
        if self.chance(0.04):
            return Query(f"{start}SELECT count(*) FROM ({body}{self.limit()}) AS limited", False)
        if self.chance(0.08):
            table, columns = self.derived(f"({body})", types)
            keys = [f"coalesce({self.value(key.type, columns, [])}, {key.sql})" for key in self.some(columns, 2)]
            order = f"{self.sort_keys(keys)}, {self.sort_keys([column.sql for column in columns])}"
            return Query(f"{start}SELECT {columns[0].sql} FROM {table} ORDER BY {order}{self.rng.choice(['', self.limit()])}", True)
        if self.chance(0.4):
            return Query(start + body + self.order_by_all(types) + (self.limit() if self.chance(0.7) else ""), True)
        return Query(start + body, False)

    # Queries. Their columns are c0, c1 and so on.

    def query(self, types, outer):
        return self.body(types, outer) + (self.order_by_all(types) + self.limit() if self.chance(0.15) else "")

    def order_by_all(self, types):
        return " ORDER BY " + self.sort_keys([f"c{index}" for index in range(len(types))])

    def sort_keys(self, keys):
        return ", ".join(key + self.direction() for key in self.rng.sample(keys, len(keys)))

    def direction(self):
        return self.rng.choice(["", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS LAST"])

    def limit(self):
        return self.rng.choice([" LIMIT 1", " LIMIT 2", " LIMIT 3", " LIMIT 7", " LIMIT 2 OFFSET 1", " LIMIT 4 OFFSET 3", " OFFSET 1", " OFFSET 2"])

    def body(self, types, outer):
        if self.spend(0.03 if outer else 0.12):
            operator = self.rng.choice(["UNION", "UNION ALL", "UNION ALL", "INTERSECT", "EXCEPT"])
            return f"({self.query(types, outer)}) {operator} ({self.query(types, outer)})"
        source, columns = self.source(outer)
        kind = self.rng.choices([self.plain, self.grouped, self.windowed, self.distinct_on], [10, 7, 1 if outer else 4, 1])[0]
        return kind(types, f" FROM {source}{self.where(columns, outer)}", columns, outer)

    def select(self, values, rest):
        return f"SELECT {'DISTINCT ' if self.chance(0.12) else ''}{listed(values)}{rest}"

    def plain(self, types, rest, columns, outer):
        visible = columns + outer if self.chance(0.1) else columns
        values = [self.value(type, visible) for type in types]
        if not outer and self.chance(0.06):
            values[-1] = f"unnest(ARRAY[{self.column(types[-1], columns)}, {self.column(types[-1], columns)}])"
        return self.select(values, rest)

    def distinct_on(self, types, rest, columns, outer):
        key, values = self.rng.choice(columns).sql, [self.column(type, columns) for type in types]
        others = [column.sql for column in columns if column.sql in values and column.sql != key]
        order = ", ".join(filter(None, [key + self.direction(), self.sort_keys(others)]))
        return f"SELECT * FROM (SELECT DISTINCT ON ({key}) {listed(values)}{rest} ORDER BY {order}) AS {self.alias()}"

    def grouped(self, types, rest, columns, outer):
        keys = [] if self.chance(0.6 if outer else 0.2) else self.some(columns, 3)
        names = [key.sql for key in keys]
        extra, has_sets = [], keys and self.chance(0.05 if outer else 0.35)
        if has_sets:
            sets = ", ".join(f"({', '.join(self.rng.sample(names, self.rng.randint(0, len(names))))})" for _ in range(self.rng.randint(1, 3)))
            whole = ", ".join(names)
            forms = [f"ROLLUP ({whole})", f"CUBE ({whole})", f"GROUPING SETS (({whole}), {sets})", f"{names[0]}, ROLLUP ({whole})"]
            rest += f" GROUP BY {self.rng.choice(forms)}"
            extra = [Value(f"grouping({', '.join(self.some(names, 2))})", INTEGER)]
        elif keys:
            if self.chance(0.2):
                extra = [Value(f"({self.column(INTEGER, columns)} % 2)", INTEGER)]
            rest += f" GROUP BY {', '.join(names + [key.sql for key in extra])}"
        results = [self.aggregate(type, columns) for type in types]
        if self.chance(0.3) or not keys and self.chance(0.1):
            rest += f" HAVING {self.condition([self.aggregate(INTEGER, columns), *keys, *extra], keys)}"
        # Without keys, only an aggregate among the columns makes it a query of one group.
        values = [self.value(result.type, [result, *keys, *extra], keys) if keys or index else result.sql for index, result in enumerate(results)]
        if keys and types[0] == INTEGER and self.chance(0.1):
            values[0] = f"rank() OVER (ORDER BY {results[0].sql}{self.direction()})"
        if has_sets:
            # PostgreSQL itself can skip a sort by a key that was constant before the sets, unless they are in a subquery.
            table, shown = self.derived(f"(SELECT {listed(values)}{rest})", types)
            return self.select([column.sql for column in shown], f" FROM {table}")
        return self.select(values, rest)

    def aggregate(self, type, columns):
        value, distinct = self.value(type, columns, [], depth=1), "DISTINCT " if self.chance(0.2) else ""
        if type == INTEGER:
            counted = self.rng.choice(columns).sql
            calls = ["count(*)", "count(*)", f"count({distinct}{counted})", f"sum({distinct}{value})", f"min({value})", f"max({value})", f"avg({value})"]
        elif type == BOOLEAN:
            calls = [f"bool_and({value})", f"bool_or({value})"]
        else:
            calls = [f"min({value})", f"max({value})", *[f"string_agg({value}, '' ORDER BY {value}::text{self.direction()})"] * (type == TEXT)]
        call = self.rng.choice(calls) + (f" FILTER (WHERE {self.condition(columns, [], depth=1)})" if self.chance(0.15) else "")
        # The last digits of an average are known to differ.
        return Value(f"floor({call})::bigint" if call.startswith("avg") else call, type)

    def windowed(self, types, rest, columns, outer):
        """A function that tells equal rows apart sorts by every column shown. Two of them could pair such rows differently."""
        shown = self.some(columns, 4)
        if self.chance(0.2):
            shown.append(Value(f"abs({self.column(INTEGER, columns)} - 2)", INTEGER))
        values = [self.column(type, shown) for type in types]
        for count, index in enumerate(self.some(range(len(types)), 2)):
            values[index] = self.window(types[index], shown, counts_rows=count == 0 and self.chance(0.6))
        return self.select(values, rest)

    def window(self, type, columns, counts_rows):
        value, names = self.column(type, columns), [column.sql for column in columns]
        calls = {INTEGER: [f"sum({value})", f"count({value})", "count(*)", f"min({value})", f"max({value})"], BOOLEAN: [f"bool_or({value})"]}
        call = self.rng.choice(calls.get(type, [f"min({value})", f"max({value})"]))
        if self.chance(0.1):
            call += f" FILTER (WHERE {self.condition(columns, [], depth=1)})"
        if counts_rows:
            calls = [call, call, f"lag({value})", f"lead({value}, 2)", f"first_value({value})", f"last_value({value})", f"nth_value({value}, 2)"]
            call = self.rng.choice(calls + ["row_number()", "row_number()", "ntile(3)"] * (type == INTEGER))
            order = f"ORDER BY {self.sort_keys(names)}{self.frame('ROWS')}"
        else:
            call = self.rng.choice([call, call, *["rank()", "dense_rank()"] * (type == INTEGER)])
            key = self.rng.choice(columns)
            frame = self.frame("RANGE" if key.type == INTEGER and self.chance(0.6) else "GROUPS")
            order = self.rng.choice(["", f"ORDER BY {self.sort_keys(self.some(names, 2))}", f"ORDER BY {key.sql}{self.direction()}{frame}"])
        partition = f"PARTITION BY {', '.join(self.some(names, 2))} " if self.chance(0.6) else ""
        return f"{call} OVER ({partition}{order})"

    def frame(self, unit):
        bounds = ["UNBOUNDED PRECEDING", "2 PRECEDING", "1 PRECEDING", "CURRENT ROW", "1 FOLLOWING", "2 FOLLOWING", "UNBOUNDED FOLLOWING"]
        first, last = sorted(self.rng.sample(range(len(bounds)), 2))
        return f" {unit} BETWEEN {bounds[first]} AND {bounds[last]}" if self.chance(0.6) else ""

    # What a query reads: its SQL, and its columns.

    def source(self, outer):
        sql, columns = self.table(outer)
        for _ in range(2):
            if not self.spend(0.2 if outer else 0.35):
                break
            kind = self.rng.choice(["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
            if kind in ("JOIN", "LEFT JOIN") and self.chance(0.12):
                types = self.row_types()
                right, added = self.derived(f"LATERAL ({self.query(types, columns)})", types)
                on = self.condition(columns + added, [], depth=1) if self.chance(0.3) else "true"
            else:
                right, added = self.table([])
                # PostgreSQL needs an equality for a full join.
                on = self.link(columns, added, ["="] if kind == "FULL JOIN" or self.chance(0.8) else [*COMPARISONS, "IS NOT DISTINCT FROM"])
                if self.chance(0.15):
                    on += f" AND {self.link(columns, added, ['=', '=', '<', 'IS NOT DISTINCT FROM'])}"
                if self.chance(0.35):
                    on += f" AND {self.condition(columns + added, self.rng.choice([[], columns, added]), depth=1)}"
            sql += f" CROSS JOIN {right}" if kind == "JOIN" and self.chance(0.1) else f" {kind} {right} ON {on}"
            columns = columns + added
        return sql, columns

    def table(self, outer):
        if self.named and self.chance(0.6):
            return self.derived("w", self.named["w"])
        types = self.row_types()
        if self.spend(0.3):
            return self.derived(f"({self.query(types, outer if self.chance(0.3) else [])})", types)
        if self.chance(0.12):
            rows = ", ".join(f"({', '.join(self.constant(type, nulls=0.2) for type in types)})" for _ in range(self.rng.randint(1, 4)))
            sql, columns = self.derived(f"(VALUES {rows})", types)
            return f"{sql} ({', '.join(f'c{index}' for index in range(len(types)))})", columns
        if self.chance(0.03):
            sql, columns = self.derived(f"generate_series(1, {self.rng.randrange(5)})", [INTEGER])
            return f"{sql} (c0)", columns
        name, alias = "runs" if self.chance(0.05) else EVENTS, self.alias()
        kinds = [INTEGER, INTEGER, TEXT, self.rng.choice([TEXT, TEXT, DATE, TIME])]
        return f"{name} AS {alias}", list(dict.fromkeys(Value(f"{alias}.{self.rng.choice(TABLES[name][type])}", type) for type in kinds))

    def derived(self, sql, types):
        alias = self.alias()
        return f"{sql} AS {alias}", [Value(f"{alias}.c{index}", type) for index, type in enumerate(types)]

    def where(self, columns, outer):
        conditions = []
        if outer and self.chance(0.85):
            conditions.append(self.link(columns, outer, ["="] if self.chance(0.85) else [*COMPARISONS, "IS NOT DISTINCT FROM"]))
        if outer and self.chance(0.12):
            conditions.append(self.rng.choice([self.link(columns, outer, COMPARISONS), self.condition(self.rng.choice([outer, columns + outer]), [], depth=1)]))
        if self.spend(0.3):
            conditions.append(self.question(columns, columns + outer if self.chance(0.1) else columns))
        if self.chance(0.3):
            conditions.append(self.condition(columns, columns))
        return f" WHERE {' AND '.join(conditions)}" if conditions else ""

    def link(self, left, right, operators):
        pairs = [(a, b) for a in left for b in right if a.type == b.type]
        if not pairs:
            return self.condition(left, [], depth=1)
        a, b = self.rng.choice(pairs)
        sides = [f"{a.sql} + 1" if a.type == INTEGER and self.chance(0.1) else a.sql, b.sql]
        self.rng.shuffle(sides)
        return f"({sides[0]} {self.rng.choice(operators)} {sides[1]})"

    # Expressions. A subquery in one may refer to `shared`, and there is none if that is empty.

    def constant(self, type, nulls=0.05):
        return f"NULL::{type}" if self.chance(nulls) else self.rng.choice(CONSTANTS[type])

    def column(self, type, columns):
        choices = [column.sql for column in columns if column.type == type]
        return self.rng.choice(choices) if choices else f"CAST({self.constant(type)} AS {type})"

    def value(self, type, columns, shared=None, depth=2):
        shared = columns if shared is None else shared
        if type == BOOLEAN and depth and self.chance(0.8):
            return self.condition(columns, shared, depth)
        if shared and self.spend(0.12):
            return self.scalar(type, shared)
        if depth == 0 or self.chance(0.7):
            return self.column(type, columns)
        a, b = self.value(type, columns, shared, depth - 1), self.constant(type) if self.chance(0.6) else self.column(type, columns)
        if self.chance(0.25):
            return f"CASE WHEN {self.condition(columns, shared, depth - 1)} THEN {a}{self.rng.choice(['', f' ELSE {b}'])} END"
        forms = {INTEGER: [f"({a} + {b})", f"({b} - {a})", f"({a} * {b})", f"(- {a})", f"abs({a} - 2)"], TEXT: [f"({a} || {b})"]}
        return self.rng.choice([f"coalesce({a}, {b})", f"nullif({a}, {b})", f"CAST({b} AS {type})", *forms.get(type, [])])

    def condition(self, columns, shared, depth=2):
        if shared and self.spend(0.3):
            return self.question(columns, shared)
        if depth and self.chance(0.35):
            a, b = self.condition(columns, shared, depth - 1), self.condition(columns, shared, depth - 1) if self.chance(0.8) else None
            if b:
                return f"({a} {self.rng.choice(['AND', 'OR', 'OR'])} {b})"
            return self.rng.choice([f"(NOT {a})", f"(NOT {a})", f"({a} IS NULL)", f"({a} IS NOT TRUE)", f"({a} IS FALSE)"])
        type = self.rng.choice(columns).type
        a = self.value(type, columns, shared, min(depth, 1) if type != BOOLEAN else 0)
        # The optimizer merges two tests of one value.
        if depth and "SELECT" not in a and self.chance(0.2):
            return f"({self.test(a, type, columns, [])} {self.rng.choice(['AND', 'AND', 'OR'])} {self.test(a, type, columns, [])})"
        return self.test(a, type, columns, shared)

    def test(self, a, type, columns, shared):
        no = self.rng.choice(["", "NOT "])
        b = self.scalar(type, shared) if shared and self.spend(0.2) else self.constant(type) if self.chance(0.7) else self.column(type, columns)
        if b.startswith("(") or self.chance(0.45):
            return f"({a} {self.rng.choice(COMPARISONS)} {b})"
        items = ", ".join(self.column(type, columns) if self.chance(0.1) else self.constant(type, nulls=0.1) for _ in range(self.rng.randint(1, 5)))
        forms = [f"IS {no}NULL", f"IS {no}DISTINCT FROM {b}", f"{no}IN ({items})", f"{no}IN ({items})", f"{no}BETWEEN {b} AND {self.constant(type)}"]
        return f"({a} {self.rng.choice(forms)})"

    def question(self, columns, shared):
        type, no = self.rng.choice(columns).type, self.rng.choice(["", "NOT "])
        if self.chance(0.35):
            return f"({no}EXISTS ({self.query([type], shared if self.chance(0.9) else [])}))"
        operand = self.constant(type) if self.chance(0.1) else self.value(type, columns, [], depth=1)
        test = f"{no}IN" if self.chance(0.7) else f"{self.rng.choice(COMPARISONS)} {self.rng.choice(['ANY', 'ALL'])}"
        return f"({operand} {test} ({self.query([type], shared if self.chance(0.5) else [])}))"

    def scalar(self, type, shared):
        outer = shared if self.chance(0.7) else []
        if self.chance(0.3):
            return f"({self.body([type], outer)}{self.order_by_all([type])} LIMIT 1{self.rng.choice(['', '', ' OFFSET 1'])})"
        source, columns = self.source(outer)
        result = self.aggregate(type, columns)
        value = self.rng.choice([result.sql, result.sql, f"coalesce({result.sql}, {self.constant(type)})", f"nullif({result.sql}, {self.constant(type)})"])
        having = f" HAVING {self.condition([self.aggregate(INTEGER, columns)], [], depth=1)}" if self.chance(0.15) else ""
        return f"(SELECT {value} FROM {source}{self.where(columns, outer)}{having})"


def listed(values):
    return ", ".join(f"{value} AS c{index}" for index, value in enumerate(values))
