//! Numbers as postcard writes them, for the loops in which its own calls would be most of the cost.

#[inline]
pub fn take_varint(bytes: &mut &[u8]) -> u64 {
    let (mut value, mut shift) = (0, 0);
    while let Some((byte, rest)) = bytes.split_first() {
        (*bytes, value, shift) = (rest, value | u64::from(byte & 0x7f) << shift, shift + 7);
        if *byte < 0x80 {
            break;
        }
    }
    value
}

#[inline]
pub fn put_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub fn take_signed(bytes: &mut &[u8]) -> i64 {
    let zigzag = take_varint(bytes);
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

#[inline]
pub fn put_signed(value: i64, out: &mut Vec<u8>) {
    put_varint((value << 1 ^ value >> 63) as u64, out);
}
