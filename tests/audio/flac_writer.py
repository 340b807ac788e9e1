"""A FLAC writer for the legal shapes that encoders rarely choose. It makes 16-bit mono at 16 kHz."""


def crc(data, polynomial, width):
    value = 0
    for byte in data:
        value ^= byte << (width - 8)
        for _ in range(8):
            value = (value << 1 ^ (polynomial if value >> (width - 1) else 0)) % (1 << width)
    return value.to_bytes(width // 8, "big")


def bits(value, width):
    return format(value % (1 << width), f"0{width}b") if width else ""


def to_bytes(text):
    text += "0" * (-len(text) % 8)
    return int(text, 2).to_bytes(len(text) // 8, "big")


def subframe(samples, coefficients, shift, rice_bits):
    """`rice_bits` has the parameter of each partition, or None for plain numbers."""
    order, length = len(coefficients), len(samples) // len(rice_bits)
    text = "01" + bits(order - 1, 5) + "0" + "".join(bits(each, 16) for each in samples[:order])
    text += bits(14, 4) + bits(shift, 5) + "".join(bits(each, 15) for each in coefficients)
    text += "01" + bits(len(rice_bits).bit_length() - 1, 4)
    for partition, width in enumerate(rice_bits):
        residuals = [
            samples[n] - (sum(each * samples[n - 1 - j] for j, each in enumerate(coefficients)) >> shift)
            for n in range(max(partition * length, order), (partition + 1) * length)
        ]
        if width is None:
            width = max(abs(each).bit_length() + 1 for each in residuals) if any(residuals) else 0
            text += "11111" + bits(width, 5) + "".join(bits(each, width) for each in residuals)
        else:
            folded = (2 * each if each >= 0 else -2 * each - 1 for each in residuals)
            text += bits(width, 5) + "".join("0" * (each >> width) + "1" + bits(each, width) for each in folded)
    return text


def write_flac(blocks, coefficients, shift, rice_bits):
    """Each block is a frame, so they may differ in size."""
    sizes = list(map(len, blocks))
    stream = bits(min(sizes), 16) + bits(max(sizes), 16) + bits(0, 48) + bits(16_000, 20) + "00001111"
    data = b"fLaC\x80\0\0\x22" + to_bytes(stream + bits(sum(sizes), 36)) + bytes(16)
    for number, block in enumerate(blocks):
        header = b"\xff\xf9\x75\x08" + chr(sum(sizes[:number])).encode() + (len(block) - 1).to_bytes(2, "big")
        frame = header + crc(header, 7, 8) + to_bytes(subframe(block, coefficients, shift, rice_bits))
        data += frame + crc(frame, 0x8005, 16)
    return data
