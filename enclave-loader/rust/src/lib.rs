//! The pre-load hook: admit only signed programs, and put them in memory as they were verified.
//!
//! A safe wrapper of the C core that needs neither `std` nor `alloc`. An [`Image`] borrows its
//! file, so the bytes cannot change between the check and placement. `include/occlum_loader.h`
//! has the details, and `docs/hook.md` lists what is left to the host.
//!
//! ```
//! use occlum_loader::{Crypto, Error, Trust, TrustEntry};
//!
//! fn admit(crypto: &impl Crypto, store: &[u8], file: &[u8], code: &mut [u8]) -> Result<u64, Error> {
//!     let mut entries = [TrustEntry::EMPTY; 16];
//!     let image = Trust::parse(crypto, store, &mut entries)?.check(crypto, file)?;
//!     image.place_code(1, code)?;
//!     Ok(image.entry())
//! }
//! ```
#![no_std]
#![deny(missing_docs)]

mod crypto;
mod ffi;

use core::{ffi::CStr, fmt, marker::PhantomData, mem::MaybeUninit, ops::Range};

pub use crypto::Crypto;
#[cfg(feature = "sodium")]
pub use crypto::Sodium;

/// The unit of placement, and the size of a gate.
pub const PAGE_SIZE: usize = 4096;

/// A refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Error {
    /// The `occlum_status` of the C header.
    pub status: u32,
    /// The faulty line of a trust store, counted from 1.
    pub line: Option<usize>,
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(formatter, "line {line}: ")?;
        }
        // SAFETY: for any number, the message is a constant string.
        let message = unsafe { CStr::from_ptr(ffi::occlum_status_message(self.status)) };
        formatter.write_str(message.to_str().map_err(|_| fmt::Error)?)
    }
}

fn result(status: u32) -> Result<(), Error> {
    match status {
        0 => Ok(()),
        _ => Err(Error { status, line: None }),
    }
}

/// Storage for one line of a trust store.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TrustEntry([u32; 17]);

impl TrustEntry {
    /// To fill an array with.
    pub const EMPTY: Self = Self([0; 17]);

    /// A number of entries that is enough for any text of `size` bytes.
    pub const fn needed_for(size: usize) -> usize {
        size / 64 + 1
    }
}

/// A parsed trust store.
pub struct Trust<'entries>(ffi::Trust, PhantomData<&'entries [TrustEntry]>);

// SAFETY: it stands for a shared slice.
unsafe impl Send for Trust<'_> {}
unsafe impl Sync for Trust<'_> {}

impl<'entries> Trust<'entries> {
    /// Parses a trust store, or a PEM public key.
    pub fn parse(
        crypto: &impl Crypto,
        text: &[u8],
        entries: &'entries mut [TrustEntry],
    ) -> Result<Self, Error> {
        let (mut trust, mut line) = (MaybeUninit::uninit(), 0);
        // SAFETY: each pointer comes with its own length, and the call fills in all of `trust`.
        unsafe {
            let status = ffi::occlum_trust_parse(
                trust.as_mut_ptr(),
                &crypto::for_c(crypto),
                text.as_ptr(),
                text.len(),
                entries.as_mut_ptr(),
                entries.len(),
                &mut line,
            );
            let line = (line != 0).then_some(line);
            result(status).map_err(|error| Error { line, ..error })?;
            Ok(Self(trust.assume_init(), PhantomData))
        }
    }

    /// Checks the signature at the end of `file`, then its layout, then its digest.
    /// It admits policy 1 only.
    pub fn check<'file>(
        &self,
        crypto: &impl Crypto,
        file: &'file [u8],
    ) -> Result<Image<'file>, Error> {
        self.check_policies(crypto, file, &[Policy::V1])
    }

    /// The same, for a host that upholds `policies`. [`Image::approval`] says which one the
    /// program needs.
    pub fn check_policies<'file>(
        &self,
        crypto: &impl Crypto,
        file: &'file [u8],
        policies: &[Policy],
    ) -> Result<Image<'file>, Error> {
        let set = policies.iter().fold(0, |set, &each| set | each as u32);
        let (mut image, crypto) = (MaybeUninit::uninit(), crypto::for_c(crypto));
        // SAFETY: the call fills in all of `image`, which then points only into `file`.
        unsafe {
            let (start, size) = (file.as_ptr(), file.len());
            result(ffi::occlum_check_policies(
                image.as_mut_ptr(),
                &crypto,
                &self.0,
                start,
                size,
                set,
            ))?;
            Ok(Image(image.assume_init(), PhantomData))
        }
    }

    /// Whether this store accepts an image that was checked earlier, perhaps against another.
    pub fn allows(&self, image: &Image<'_>) -> Result<(), Error> {
        // SAFETY: both structs are as the core made them.
        result(unsafe { ffi::occlum_trust_allows(&self.0, &image.0.approval) })
    }
}

/// A version of the sandbox policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// One stack, and no `ret`. Both profiles have it.
    V1 = 1 << 0,
    /// A split stack, in `gs` only. Its programs escape from a host that gives them no control
    /// area: ask for it only if you meet the duties that `docs/hook.md` lists.
    V2 = 1 << 1,
}

/// How a program is confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// By MPX bound checks.
    Mpx,
    /// In a 4 GiB window at the GS base.
    Gs,
}

/// What a signature states.
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Approval {
    /// The version of the sandbox policy.
    pub policy_version: u32,
    profile: u32,
    /// The revision of the verifier that approved.
    pub verifier_revision: u32,
    /// The signer.
    pub key_id: [u8; 32],
    /// Equal digests mean equal programs.
    pub digest: [u8; 32],
}

/// `Elf64_Phdr`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct ProgramHeader {
    pub p_type: u32,
    pub p_flags: u32,
    pub p_offset: u64,
    pub p_vaddr: u64,
    pub p_paddr: u64,
    pub p_filesz: u64,
    pub p_memsz: u64,
    pub p_align: u64,
}

/// A checked program, to place any number of times. Add your page-aligned bias to its addresses.
#[derive(Clone)]
pub struct Image<'file>(ffi::Image, PhantomData<&'file [u8]>);

// SAFETY: it stands for a shared slice.
unsafe impl Send for Image<'_> {}
unsafe impl Sync for Image<'_> {}

impl Image<'_> {
    /// What was signed.
    pub fn approval(&self) -> &Approval {
        &self.0.approval
    }

    /// The profile that was signed.
    pub fn profile(&self) -> Profile {
        match self.0.approval.profile {
            1 => Profile::Mpx,
            _ => Profile::Gs, // the check lets no third value through
        }
    }

    /// The address of the label to start at.
    pub fn entry(&self) -> u64 {
        self.0.entry
    }

    /// The pages of the code.
    pub fn code(&self) -> Range<u64> {
        self.0.code_address..self.0.code_address + self.0.code_size
    }

    /// The pages of the data segments, gaps included.
    pub fn data(&self) -> Range<u64> {
        self.0.data_address..self.0.data_address + self.0.data_size
    }

    /// The data past this many bytes is all zero.
    pub fn data_initialized(&self) -> usize {
        self.0.data_initialized as usize
    }

    /// The table to copy into the region for `AT_PHDR`.
    pub fn program_headers(&self) -> &[ProgramHeader] {
        &self.0.headers[..self.0.header_count as usize]
    }

    /// Writes the pages of the code. In `mpx` every label gets `label_id`; in `gs` it is ignored.
    pub fn place_code(&self, label_id: u32, to: &mut [u8]) -> Result<(), Error> {
        // SAFETY: the file is still borrowed, and the core checks the length.
        result(unsafe { ffi::occlum_place_code(&self.0, label_id, to.as_mut_ptr(), to.len()) })
    }

    /// Copies the data segments to memory that stands for `data().start` and is already zero.
    pub fn place_data(&self, zeroed: &mut [u8]) -> Result<(), Error> {
        // SAFETY: the file is still borrowed, and the core checks the length.
        result(unsafe { ffi::occlum_place_data(&self.0, zeroed.as_mut_ptr(), zeroed.len()) })
    }
}

/// Whether `id` forms no magic with any neighbouring bytes. The host keeps IDs unique.
pub fn label_id_usable(id: u32) -> bool {
    // SAFETY: a pure function.
    unsafe { ffi::occlum_label_id_usable(id) != 0 }
}

/// Writes a gate: a label, the host's code, then traps. Fails if `body` holds the magic.
pub fn place_gate(label_id: u32, body: &[u8], page: &mut [u8; PAGE_SIZE]) -> Result<(), Error> {
    // SAFETY: the page is as large as the core expects, and cannot overlap `body`.
    result(unsafe {
        ffi::occlum_place_gate(label_id, body.as_ptr(), body.len(), page.as_mut_ptr())
    })
}
