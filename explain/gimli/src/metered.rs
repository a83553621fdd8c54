//! A reader that pays for each byte that gimli looks at.
//!
//! DWARF is full of offsets, so a small file can have the same bytes read again and again. What
//! gimli does and allocates is in proportion to what it reads, so this bounds both, with no clock.

use std::borrow::Cow;
use std::cell::Cell;

use gimli::{EndianSlice, Error, LittleEndian, Reader, ReaderOffsetId, Result};

#[derive(Debug)]
pub struct Meter {
    step: usize,
    in_step: Cell<usize>,
    after_step: Cell<usize>,
}

impl Meter {
    /// Allows `total` bytes, of which at most `step` between two calls of `next_step`.
    pub fn new(total: usize, step: usize) -> Self {
        Meter {
            step,
            in_step: Cell::new(0),
            after_step: Cell::new(total),
        }
    }

    pub fn next_step(&self) {
        let left = self.in_step.get() + self.after_step.get();
        self.in_step.set(left.min(self.step));
        self.after_step.set(left.saturating_sub(self.step));
    }

    fn pay(&self, bytes: usize) -> Result<()> {
        let left = self.in_step.get().checked_sub(bytes);
        self.in_step.set(left.unwrap_or(0));
        left.map(drop).ok_or(Error::Io)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Metered<'a> {
    bytes: EndianSlice<'a, LittleEndian>,
    meter: &'a Meter,
}

impl<'a> Metered<'a> {
    pub fn new(bytes: &'a [u8], meter: &'a Meter) -> Self {
        Metered {
            bytes: EndianSlice::new(bytes, LittleEndian),
            meter,
        }
    }

    /// At most the first `limit` bytes.
    pub fn head(&self, limit: usize) -> &'a [u8] {
        &self.bytes.slice()[..limit.min(self.len())]
    }
}

impl Reader for Metered<'_> {
    type Endian = LittleEndian;
    type Offset = usize;

    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.meter.pay(buffer.len())?;
        self.bytes.read_slice(buffer)
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let affordable = self.head(self.meter.in_step.get());
        let found = affordable.iter().position(|each| *each == byte);
        self.meter
            .pay(found.map_or(affordable.len(), |at| at + 1))?;
        found.ok_or(Error::UnexpectedEof(self.offset_id()))
    }

    // The rest looks at no byte, or is not used in parsing.

    fn split(&mut self, len: usize) -> Result<Self> {
        Ok(Metered {
            bytes: self.bytes.split(len)?,
            meter: self.meter,
        })
    }

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.bytes.len()
    }

    fn empty(&mut self) {
        self.bytes.empty()
    }

    fn truncate(&mut self, len: usize) -> Result<()> {
        self.bytes.truncate(len)
    }

    fn skip(&mut self, len: usize) -> Result<()> {
        self.bytes.skip(len)
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.bytes.offset_from(base.bytes)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        self.bytes.offset_id()
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        self.bytes.lookup_offset_id(id)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        Reader::to_slice(&self.bytes)
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        Reader::to_string(&self.bytes)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Reader::to_string_lossy(&self.bytes)
    }
}
