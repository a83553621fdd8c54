//! Seals and opens one page with AEGIS-128L, from Zig's standard library. See sealed.c.
const Aegis = @import("std").crypto.aead.aegis.Aegis128L;

const Page = [4096]u8;
const Given = *const [16]u8;

export fn __occlum_store_seal(to: *Page, tag: *[16]u8, from: *const Page, nonce: Given, key: Given) void {
    Aegis.encrypt(to, tag, from, "", nonce.*, key.*);
}

export fn __occlum_store_open(to: *Page, tag: Given, from: *const Page, nonce: Given, key: Given) bool {
    Aegis.decrypt(to, from, tag.*, "", nonce.*, key.*) catch return false;
    return true;
}
