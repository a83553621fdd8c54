//! Seals and opens one page with AEGIS-128L, from Zig's standard library. See sealed.c.
const Aegis = @import("std").crypto.aead.aegis.Aegis128L;

const Page = [4096]u8;
const Bytes = [16]u8;

export fn __occlum_store_seal(to: *Page, tag: *Bytes, from: *const Page, nonce: *const Bytes, key: *const Bytes) void {
    Aegis.encrypt(to, tag, from, "", nonce.*, key.*);
}

export fn __occlum_store_open(to: *Page, tag: *const Bytes, from: *const Page, nonce: *const Bytes, key: *const Bytes) bool {
    Aegis.decrypt(to, from, tag.*, "", nonce.*, key.*) catch return false;
    return true;
}
