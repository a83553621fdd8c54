//! The wrapper against the vectors that the Python and C tests use.

use occlum_loader::{
    label_id_usable, place_gate, Crypto, Policy, Profile, Sodium, Trust, TrustEntry,
};

const VECTORS: &str = include_str!("../../../tests/vectors/signatures.txt");
const ID: u32 = 0x1122_3344;

fn text(profile: &str, name: &str) -> &'static str {
    let start = format!("profile: {profile}\n");
    let stanza = VECTORS
        .split("\n\n")
        .find(|stanza| stanza.starts_with(&start))
        .unwrap();
    stanza
        .lines()
        .find_map(|line| line.strip_prefix(&format!("{name}: ")))
        .unwrap()
}

fn bytes(profile: &str, name: &str) -> Vec<u8> {
    let hex = text(profile, name);
    (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
        .collect()
}

fn signed(profile: &str) -> Vec<u8> {
    [bytes(profile, "elf"), bytes(profile, "block")].concat()
}

fn store(more: &str) -> Trust<'static> {
    let text = format!("occlum-trust 1\nkey {}\n{more}", text("gs", "public-key"));
    let entries = vec![TrustEntry::EMPTY; TrustEntry::needed_for(text.len())].leak();
    Trust::parse(&Sodium::new().unwrap(), text.as_bytes(), entries).unwrap()
}

#[test]
fn checks_and_places_both_profiles() {
    for (name, profile) in [("mpx", Profile::Mpx), ("gs", Profile::Gs)] {
        let file = signed(name);
        let image = store("").check(&Sodium::new().unwrap(), &file).unwrap();
        assert_eq!((image.profile(), image.entry()), (profile, 0x1000));
        assert_eq!(
            (image.code(), image.data()),
            (0x1000..0x2000, 0x20000..0x26000)
        );
        assert_eq!(image.approval().digest[..], bytes(name, "digest"));
        assert_eq!(image.program_headers().last().unwrap().p_memsz, 16);

        let (mut code, mut data) = (vec![0; 4096], vec![0; image.data_initialized()]);
        image.place_code(ID, &mut code).unwrap();
        image.place_data(&mut data).unwrap();
        let mut expected = bytes(name, "placed-code");
        expected.resize(4096, 0xcc);
        assert_eq!(code, expected);
        assert!(data[0x3010..].starts_with(b"second data\0"));
        assert_eq!(image.place_code(ID, &mut code[1..]).unwrap_err().status, 2);
    }
}

#[test]
fn refuses_a_changed_file_and_a_revoked_image() {
    let (sodium, mut file) = (Sodium::new().unwrap(), signed("gs"));
    let image = store("").check(&sodium, &file).unwrap();
    assert_eq!(store("").allows(&image), Ok(()));
    let revoked = store(&format!("revoked-binary {}", text("gs", "digest"))).allows(&image);
    assert_eq!(
        revoked.unwrap_err().to_string(),
        "this binary has been revoked"
    );

    let last_of_the_data = file.len() - 177;
    file[last_of_the_data] ^= 1;
    let error = store("").check(&sodium, &file).err().unwrap();
    assert!(error.to_string().ends_with("it was changed after signing"));
}

#[test]
fn admits_policy_2_only_when_asked() {
    let (sodium, first, second) = (Sodium::new().unwrap(), signed("gs"), signed("gs2"));
    assert_eq!(store("").check(&sodium, &second).err().unwrap().status, 39);
    let admitted = |more, file, policies: &[Policy]| {
        let image = store(more).check_policies(&sodium, file, policies);
        image
            .map(|image| image.approval().policy_version)
            .map_err(|error| error.status)
    };
    let both = [Policy::V1, Policy::V2];
    assert_eq!(admitted("", &first, &both), Ok(1));
    assert_eq!(admitted("", &second, &both), Ok(2));
    assert_eq!(admitted("", &first, &[Policy::V2]), Err(39));
    assert_eq!(admitted("", &second, &[Policy::V1]), Err(39));
    assert_eq!(admitted("min-policy 2", &first, &both), Err(42));
    assert_eq!(admitted("min-policy 2", &second, &both), Ok(2));
}

#[test]
fn names_the_faulty_line() {
    let error = Trust::parse(&Sodium::new().unwrap(), b"occlum-trust 1\nkye", &mut [])
        .err()
        .unwrap();
    assert!(error.to_string().starts_with("line 2: unknown keyword"));
}

#[test]
fn obeys_the_hosts_own_cryptography() {
    struct Distrustful(Sodium);
    impl Crypto for Distrustful {
        fn hash(&self, parts: &[&[u8]]) -> Option<[u8; 32]> {
            self.0.hash(parts)
        }
        fn verify(&self, _: &[u8; 64], _: &[u8], _: &[u8; 32]) -> bool {
            false
        }
    }
    let error = store("")
        .check(&Distrustful(Sodium::new().unwrap()), &signed("gs"))
        .err();
    assert!(error
        .unwrap()
        .to_string()
        .starts_with("the signature is not valid"));
}

#[test]
fn writes_a_gate() {
    let mut page = [0; 4096];
    assert!(label_id_usable(ID) && !label_id_usable(0x0f00_0000));
    place_gate(ID, b"\x90", &mut page).unwrap();
    assert!(page.starts_with(b"\x0f\x1f\x84\x1b\x44\x33\x22\x11\x90\xcc"));
    assert!(place_gate(ID, b"\x0f\x1f\x84\x1b", &mut page).is_err());
}
