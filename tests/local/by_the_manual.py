"""A second client in plain Python that follows docs/reference/local-formats.md and shares no code.

Its random draws are passed in, so that it gives the test vectors.
"""

import hashlib

MASK = 2**64 - 1


def field(value, bound):
    return value.to_bytes(next(size for size in (1, 2, 4, 8) if bound <= 256**size), "big")


def row_of_bits(ones, bits):
    return sum(1 << bit for bit in ones).to_bytes((bits + 7) // 8, "little")


def sketch_column(level, value, row):
    key = int.from_bytes(hashlib.sha256((level["id"] + value).encode()).digest()[:8], "big")
    z = (key + (row + 1) * 0x9E3779B97F4A7C15) & MASK
    z = ((z ^ z >> 30) * 0xBF58476D1CE4E5B9) & MASK
    z = ((z ^ z >> 27) * 0x94D049BB133111EB) & MASK
    return (z ^ z >> 31) % level["settings"]["width"]


def bloom_bits(settings, value, cohort):
    digest = hashlib.md5(cohort.to_bytes(4, "big") + value.encode()).digest()
    return {byte % settings["bits"] for byte in digest[: settings["hashes"]]}


def grid_point(file, value, steps, offset):
    low, high = file["bounds"]
    scaled = (min(max(value, low), high) - low) / (high - low)
    return (round(scaled * steps * 2**32) + offset) // 2**32


def report(file, value, draws):
    """The line for `value` at the file's first level."""
    level = file["levels"][0]
    return f"1.{level['id']}.{payload(file, level, value, draws).hex()}"


def payload(file, level, value, d):
    s, name = level["settings"], level["protocol"]
    if name in ("grr", "oue", "olh", "hadamard"):
        k, x = len(file["domain"]), file["domain"].index(value)
    if name == "grr":
        return field(x if d["keep"] else d["any"], k)
    if name == "oue":
        return row_of_bits(set(d["flips"]) - {x} | ({x} if d["own"] else set()), k)
    if name == "olh":
        a, b, g = int(d["a"], 16), int(d["b"], 16), s["buckets"]
        bucket = (((a * x + b) & MASK) >> 32) * g >> 32
        return field(a, 2**64) + field(b, 2**64) + field(bucket if d["keep"] else d["any"], g)
    if name == "hadamard":
        blocks = s["blocks"]
        width = 2 ** ((k + blocks - 1) // blocks).bit_length()
        row, column = x // blocks + 1, d["column"]
        if (row & column).bit_count() % 2:
            column ^= row & -row
        return field(x % blocks * width + column if d["keep"] else d["any"], blocks * width)
    if name == "cms":
        ones = {sketch_column(level, value, d["row"])} ^ set(d["flips"])
        return field(d["row"], s["rows"]) + row_of_bits(ones, s["width"])
    if name == "hcms":
        odd = (d["index"] & sketch_column(level, value, d["row"])).bit_count() % 2
        return field(d["row"], s["rows"]) + field(d["index"], s["width"]) + bytes([odd ^ d["flip"]])
    if name == "mean":
        near = grid_point(file, value, s["steps"], d["offset"]) + d["within"]
        return field(near if d["keep"] else d["any"], s["steps"] + s["window"])
    if name == "counter":
        point = grid_point(file, value, s["steps"], d["offset"])
        return bytes([(d["below"] < point if d["keep"] else d["any"]) ^ d["flip"]])
    kept = bloom_bits(s, value, d["cohort"]) ^ set(d["flips"])
    sent = kept & set(d["q"]) | set(d["p"]) - kept
    return field(d["cohort"], s["cohorts"]) + row_of_bits(sent, s["bits"])


def draw(file, random):
    """Draws for one report, from a `random.Random`. A real client needs a secure generator."""
    level = file["levels"][0]
    s, name, below = level["settings"], level["protocol"], random.randrange

    def coin(chance):
        return below(2**48) < level["chances"][chance]

    def coins(chance, count):
        return [bit for bit in range(count) if coin(chance)]

    k = len(file.get("domain", ()))
    if name == "grr":
        return {"keep": coin("keep"), "any": below(k)}
    if name == "oue":
        return {"flips": coins("flip", k), "own": below(2)}
    if name == "olh":
        seed = {part: f"{below(2**64):016x}" for part in "ab"}
        return {**seed, "keep": coin("keep"), "any": below(s["buckets"])}
    if name == "hadamard":
        width = 2 ** ((k + s["blocks"] - 1) // s["blocks"]).bit_length()
        return {"column": below(width), "keep": coin("keep"), "any": below(s["blocks"] * width)}
    if name == "cms":
        return {"row": below(s["rows"]), "flips": coins("flip", s["width"])}
    if name == "hcms":
        return {"row": below(s["rows"]), "index": below(s["width"]), "flip": coin("flip")}
    if name == "rappor":
        steps = {"flips": "flip", "p": "p", "q": "q"}
        return {"cohort": below(s["cohorts"])} | {
            step: coins(chance, s["bits"]) for step, chance in steps.items()
        }
    shared = {"offset": below(2**32), "keep": coin("keep")}
    if name == "mean":
        return {**shared, "within": below(s["window"]), "any": below(s["steps"] + s["window"])}
    return {**shared, "below": below(s["steps"]), "any": below(2), "flip": coin("flip")}
