//! An enclave around the hook. Its input is a trust store's 32-bit size, the store, and a program.
//! Its output is a line with the verdict and then, of an admitted program, the placed image.

use std::io::{self, Read, Write};

use blake2::{digest::consts::U32, Blake2b, Digest};
use ed25519_dalek::{Signature, VerifyingKey};
use occlum_loader::{Crypto, Error, Trust, TrustEntry};

const LABEL_ID: u32 = 0x1122_3344;

struct RustCrypto;

impl Crypto for RustCrypto {
    fn hash(&self, parts: &[&[u8]]) -> Option<[u8; 32]> {
        let mut state = Blake2b::<U32>::new();
        parts.iter().for_each(|part| state.update(part));
        Some(state.finalize().into())
    }

    fn verify(&self, signature: &[u8; 64], message: &[u8], public_key: &[u8; 32]) -> bool {
        VerifyingKey::from_bytes(public_key)
            .and_then(|key| key.verify_strict(message, &Signature::from_bytes(signature)))
            .is_ok()
    }
}

fn admit(store: &[u8], file: &[u8]) -> Result<Vec<u8>, Error> {
    let mut entries = vec![TrustEntry::EMPTY; TrustEntry::needed_for(store.len())];
    let image = Trust::parse(&RustCrypto, store, &mut entries)?.check(&RustCrypto, file)?;
    let mut memory = vec![0; image.data().end as usize];
    image.place_code(LABEL_ID, &mut memory[image.code().start as usize..])?;
    image.place_data(&mut memory[image.data().start as usize..])?;
    Ok(memory)
}

fn main() -> io::Result<()> {
    let (mut size, mut input) = ([0; 4], Vec::new());
    io::stdin().read_exact(&mut size)?;
    io::stdin().read_to_end(&mut input)?; // the private copy, in enclave memory
    let (store, file) = input.split_at(u32::from_le_bytes(size) as usize);
    let mut output = io::stdout();
    match admit(store, file) {
        Ok(memory) => output.write_all(&[b"admitted\n", &memory[..]].concat())?,
        Err(error) => writeln!(output, "refused: {error}")?,
    }
    output.flush()
}
