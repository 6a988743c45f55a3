//! Elements narrower than a byte: the engine packs them, low bits first, and `ml_dtypes` gives each a byte.

pub fn pack(bits: usize, elements: &[u8], packed: &mut [u8]) {
    let mask = (1 << bits) - 1;
    for (group, byte) in elements.chunks(8 / bits).zip(packed) {
        *byte = group.iter().enumerate().fold(0, |byte, (place, element)| byte | (element & mask) << (place * bits));
    }
}

pub fn unpack(bits: usize, packed: &[u8], elements: &mut [u8]) {
    let mask = (1 << bits) - 1;
    for (group, byte) in elements.chunks_mut(8 / bits).zip(packed) {
        for (place, element) in group.iter_mut().enumerate() {
            *element = byte >> (place * bits) & mask;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_count_packs_low_bits_first_and_comes_back() {
        let (mut packed, mut back) = ([0; 2], [0; 3]);
        pack(4, &[0x1, 0xff, 0x3], &mut packed);
        assert_eq!(packed, [0xf1, 0x03]);
        unpack(4, &packed, &mut back);
        assert_eq!(back, [0x1, 0xf, 0x3]);
    }
}
