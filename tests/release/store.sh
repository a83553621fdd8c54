# Run with a release's commands, in a copy of inputs/: makes what its users have stored.
occlum-cc -O2 -g hello.c -o hello.elf
occlum-cc -O2 --profile=mpx hello.c -o hello-mpx.elf
occlum-cc -O2 status.c -o status.elf
occlum-cc -O2 reader.c -o reader.elf
occlum-cc --no-rewrite -nostdlib -g wipe.s -o wipe.elf

echo 'a passphrase, with ü' >passphrase
occlum-key new release
occlum-key new other
OCCLUM_KEY_PASSPHRASE_FILE=passphrase occlum-key new locked --encrypt
openssl genpkey -algorithm ed25519 -out openssl.key
openssl genpkey -algorithm ed25519 -aes-128-cbc -pass file:passphrase -out openssl-locked.key
for name in openssl openssl-locked; do
    openssl pkey -in $name.key -passin file:passphrase -pubout -out $name.pub
done

occlum-verify hello.elf --sign release.key -o hello.signed --attest hello.intoto.jsonl
occlum-verify hello-mpx.elf --sign release.key -o hello-mpx.signed
occlum-verify status.elf --sign release.key -o status.signed
occlum-verify reader.elf --sign release.key -o reader.signed
occlum-verify hello.elf --sign other.key -o other.signed
occlum-verify hello.elf --sign release.key --detached -o hello.sig
strip hello.signed -o stripped.elf
LC_ALL=C sed 's/Hello/Jello/' hello.signed >changed.signed

occlum-key add both.trust release.pub other.pub --comment 'a comment'
for name in key key-id binary revision; do cp both.trust $name.trust; done
occlum-key revoke key.trust --key release.pub
occlum-key revoke key-id.trust --key "$(od -An -tx1 -j32 -N8 hello.sig | tr -d ' ')"
occlum-key revoke binary.trust --binary hello.elf --comment withdrawn
occlum-key revoke revision.trust --below-revision 1000
cat other.pub release.pub >pem.trust
cat both.trust locked.pub binary.trust >joined.trust
{ printf '\xef\xbb\xbf'; tr a-z A-Z <both.trust | sed 's/$/\r/'; } >windows.trust
