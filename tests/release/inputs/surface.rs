//! What the release's own tests leave out of its crate's interface.

use core::fmt::{Debug, Display};
use core::ops::Range;
use occlum_loader::*;

fn shared<T: Send + Sync>() {}
fn value<T: Clone + Debug + Eq>() {}
fn copied<T: Copy>() {}
fn shown<T: Display>() {}

#[allow(dead_code)]
fn members(image: &Image<'_>, error: Error) -> (u32, Option<usize>, u64, Range<u64>, usize) {
    let approval: &Approval = image.approval();
    let _: [u32; 2] = [approval.policy_version, approval.verifier_revision];
    let _: [[u8; 32]; 2] = [approval.key_id, approval.digest];
    let ProgramHeader { p_type, p_flags, p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align } =
        image.clone().program_headers()[0];
    let _: ([u32; 2], [u64; 6]) =
        ([p_type, p_flags], [p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align]);
    (error.status, error.line, image.entry(), image.data(), image.data_initialized())
}

#[test]
fn traits_and_constants() {
    const ENTRIES: [TrustEntry; TrustEntry::needed_for(64)] = [TrustEntry::EMPTY; 2];
    shared::<(Trust<'_>, Image<'_>, Sodium)>();
    value::<(Error, Profile, Approval, ProgramHeader)>();
    copied::<(Error, Profile, TrustEntry, ProgramHeader)>();
    shown::<Error>();
    assert_eq!((PAGE_SIZE, ENTRIES.len()), (4096, 2));
}
