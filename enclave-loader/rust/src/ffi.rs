//! `include/occlum_loader.h`, as far as the wrapper uses it.

use core::ffi::{c_char, c_int, c_void};

use crate::{Approval, ProgramHeader, TrustEntry};

pub const MAX_HEADERS: usize = 64;

#[repr(C)]
pub struct Span {
    pub data: *const u8,
    pub size: usize,
}

type Hash = unsafe extern "C" fn(*mut c_void, *const Span, usize, *mut [u8; 32]) -> c_int;
type Verify =
    unsafe extern "C" fn(*mut c_void, *const [u8; 64], *const u8, usize, *const [u8; 32]) -> c_int;

#[repr(C)]
pub struct Crypto {
    pub hash: Hash,
    pub verify: Verify,
    pub context: *mut c_void,
}

#[repr(C)]
pub struct Trust {
    pub entries: *const TrustEntry,
    pub count: usize,
    pub min_revision: u32,
}

#[repr(C)]
#[derive(Clone)]
pub struct Image {
    pub approval: Approval,
    pub entry: u64,
    pub code_address: u64,
    pub code_size: u64,
    pub code_used: u64,
    pub data_address: u64,
    pub data_size: u64,
    pub data_initialized: u64,
    pub header_count: u64,
    pub headers: [ProgramHeader; MAX_HEADERS],
    pub contents: [*const u8; MAX_HEADERS],
}

// tests/core/test_rust.py holds the C header to the same sizes.
const _: () = assert!(core::mem::size_of::<Image>() == 4240);
const _: () = assert!(core::mem::size_of::<Trust>() == 24);
const _: () = assert!(core::mem::size_of::<TrustEntry>() == 68);

extern "C" {
    pub fn occlum_status_message(status: u32) -> *const c_char;
    #[cfg(feature = "sodium")]
    pub fn occlum_sodium_crypto(crypto: *mut Crypto) -> u32;
    pub fn occlum_trust_parse(
        trust: *mut Trust,
        crypto: *const Crypto,
        text: *const u8,
        size: usize,
        entries: *mut TrustEntry,
        capacity: usize,
        line: *mut usize,
    ) -> u32;
    pub fn occlum_trust_allows(trust: *const Trust, approval: *const Approval) -> u32;
    pub fn occlum_check_policies(
        image: *mut Image,
        crypto: *const Crypto,
        trust: *const Trust,
        file: *const u8,
        size: usize,
        policies: u32,
    ) -> u32;
    pub fn occlum_label_id_usable(id: u32) -> c_int;
    pub fn occlum_place_code(image: *const Image, id: u32, to: *mut u8, capacity: usize) -> u32;
    pub fn occlum_place_data(image: *const Image, to: *mut u8, capacity: usize) -> u32;
    pub fn occlum_place_gate(id: u32, body: *const u8, size: usize, page: *mut u8) -> u32;
}
