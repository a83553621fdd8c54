//! The cryptography that the host provides, and its way into C.

use core::ffi::{c_int, c_void};
use core::slice;

use crate::ffi;

/// The two functions that the core needs. They must not panic.
pub trait Crypto {
    /// Unkeyed BLAKE2b, with a 32-byte digest, of the parts joined end to end. `None` is a failure.
    fn hash(&self, parts: &[&[u8]]) -> Option<[u8; 32]>;

    /// Ed25519 verification as in RFC 8032, with no pre-hash and no context string.
    fn verify(&self, signature: &[u8; 64], message: &[u8], public_key: &[u8; 32]) -> bool;
}

const MAX_PARTS: usize = ffi::MAX_HEADERS + 2;

/// The result borrows `crypto`, though its type cannot say so.
pub(crate) fn for_c<C: Crypto>(crypto: &C) -> ffi::Crypto {
    ffi::Crypto {
        hash: hash::<C>,
        verify: verify::<C>,
        context: crypto as *const C as *mut c_void,
    }
}

// In both callbacks `context` is the `&C` of `for_c`, and the core passes no null pointer.

unsafe extern "C" fn hash<C: Crypto>(
    context: *mut c_void,
    spans: *const ffi::Span,
    count: usize,
    digest: *mut [u8; 32],
) -> c_int {
    let mut parts: [&[u8]; MAX_PARTS] = [&[]; MAX_PARTS];
    for (part, span) in parts.iter_mut().zip(slice::from_raw_parts(spans, count)) {
        *part = slice::from_raw_parts(span.data, span.size);
    }
    match parts
        .get(..count)
        .and_then(|parts| (*context.cast::<C>()).hash(parts))
    {
        Some(value) => {
            digest.write(value);
            0
        }
        None => -1,
    }
}

unsafe extern "C" fn verify<C: Crypto>(
    context: *mut c_void,
    signature: *const [u8; 64],
    message: *const u8,
    size: usize,
    public_key: *const [u8; 32],
) -> c_int {
    let message = slice::from_raw_parts(message, size);
    c_int::from(!(*context.cast::<C>()).verify(&*signature, message, &*public_key))
}

/// `Crypto` from libsodium.
#[cfg(feature = "sodium")]
pub struct Sodium(ffi::Crypto);

// SAFETY: the adapter's context is null, and its functions are reentrant.
#[cfg(feature = "sodium")]
unsafe impl Send for Sodium {}
#[cfg(feature = "sodium")]
unsafe impl Sync for Sodium {}

#[cfg(feature = "sodium")]
impl Sodium {
    /// Initialises libsodium.
    pub fn new() -> Result<Self, crate::Error> {
        let mut crypto = core::mem::MaybeUninit::uninit();
        // SAFETY: the call fills in every field.
        unsafe {
            crate::result(ffi::occlum_sodium_crypto(crypto.as_mut_ptr()))?;
            Ok(Self(crypto.assume_init()))
        }
    }
}

#[cfg(feature = "sodium")]
impl Crypto for Sodium {
    fn hash(&self, parts: &[&[u8]]) -> Option<[u8; 32]> {
        let all: [ffi::Span; MAX_PARTS] = core::array::from_fn(|index| {
            let part = parts.get(index).copied().unwrap_or_default();
            ffi::Span {
                data: part.as_ptr(),
                size: part.len(),
            }
        });
        let (spans, mut digest) = (all.get(..parts.len())?, [0; 32]);
        // SAFETY: every span comes from a live slice.
        let status =
            unsafe { (self.0.hash)(self.0.context, spans.as_ptr(), spans.len(), &mut digest) };
        (status == 0).then_some(digest)
    }

    fn verify(&self, signature: &[u8; 64], message: &[u8], public_key: &[u8; 32]) -> bool {
        let (start, size) = (message.as_ptr(), message.len());
        // SAFETY: every pointer comes from a live reference of the right size.
        unsafe { (self.0.verify)(self.0.context, signature, start, size, public_key) == 0 }
    }
}
