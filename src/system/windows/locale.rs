/// Windows comes with all its locales.
pub fn has_locale(_name: &[u8]) -> bool {
    true
}
