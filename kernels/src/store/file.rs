//! A store as a file, which processes share by mapping it.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
    sync::Arc,
};

use memmap2::Mmap;

use super::{ALIGNMENT, Store, Stored};

impl Store {
    /// The file is a count, a key and a length for each constant, and then their bytes. The numbers have 128 bits.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let mut file = BufWriter::new(File::create_new(path)?);
        let index = self.known.iter().flat_map(|(&key, stored)| [key, stored.1.len() as u128]);
        let mut header: Vec<u8> =
            [self.known.len() as u128].into_iter().chain(index).flat_map(u128::to_le_bytes).collect();
        header.resize(header.len().next_multiple_of(ALIGNMENT), 0);
        file.write_all(&header)?;
        self.known.values().try_for_each(|stored| file.write_all(stored.bytes()))?;
        file.flush()
    }

    /// # Safety
    /// Nothing changes the file while the store's constants are in use.
    pub unsafe fn open(path: &Path) -> io::Result<Self> {
        // SAFETY: as the caller promised.
        let memory = Arc::new(unsafe { Mmap::map(&File::open(path)?) }?);
        let read = || {
            let mut numbers = memory.as_chunks().0.iter().map(|&bytes| u128::from_le_bytes(bytes));
            let count = u32::try_from(numbers.next()?).ok()? as usize;
            let mut end = ((1 + 2 * count) * size_of::<u128>()).next_multiple_of(ALIGNMENT);
            let entry = |_| {
                let (key, start) = (numbers.next()?, end);
                end = start.checked_add(numbers.next()?.try_into().ok()?).filter(|&end| end <= memory.len())?;
                Some((key, Stored(memory.clone(), start..end)))
            };
            (0..count).map(entry).collect::<Option<_>>()
        };
        Ok(Self { known: read().ok_or(io::ErrorKind::InvalidData)?, trusts_offsets: true })
    }
}
