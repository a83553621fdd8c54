/* What each status means. signing/_status.py has the same words. */
#include "occlum_loader.h"

const char *occlum_status_message(occlum_status status)
{
    switch (status) {
    case OCCLUM_OK:
        return "no error";
    case OCCLUM_ERR_ARGUMENT:
        return "the host gave an unchecked image, or an unusable label ID or gate body";
    case OCCLUM_ERR_NO_ROOM:
        return "the host gave too little storage";
    case OCCLUM_ERR_CRYPTO:
        return "the host's cryptography failed";
    case OCCLUM_ERR_DRAW_AGAIN:
        return "in this layout a field would overflow, or stray bytes would form a label";
    case OCCLUM_ERR_TRUST_TOO_LARGE:
        return "larger than the limit of 16 MiB on a trust store";
    case OCCLUM_ERR_TRUST_EMPTY:
        return "empty: expected a trust store or a PEM public key";
    case OCCLUM_ERR_TRUST_ENCODING:
        return "not plain text: save it as UTF-8 (not UTF-16 or DER), with no control characters";
    case OCCLUM_ERR_TRUST_HEADER:
        return "expected a PEM public key, or 'occlum-trust 1' to start a trust store";
    case OCCLUM_ERR_TRUST_VERSION:
        return "unknown trust store version: this release reads 'occlum-trust 1'";
    case OCCLUM_ERR_TRUST_KEYWORD:
        return "unknown keyword: "
               "expected key, revoked-key, revoked-binary, min-revision or min-policy";
    case OCCLUM_ERR_TRUST_HEX:
        return "expected 64 hex digits after the keyword, then nothing but a # comment";
    case OCCLUM_ERR_TRUST_NUMBER:
        return "expected a whole number of at most 9 digits, then nothing but a # comment";
    case OCCLUM_ERR_TRUST_PEM:
        return "the PEM block is damaged or has no END line";
    case OCCLUM_ERR_TRUST_PRIVATE_KEY:
        return "this is a private key, where a public key belongs: use the .pub file";
    case OCCLUM_ERR_TRUST_RSA_KEY:
        return "this is an RSA key, and only Ed25519 will do: make one with 'occlum-key new'";
    case OCCLUM_ERR_TRUST_OTHER_KEY:
        return "not an Ed25519 public key in PEM form: make one with 'occlum-key new'";
    case OCCLUM_ERR_TRUST_WEAK_KEY:
        return "this key is a point of small order, for which anyone can sign";
    case OCCLUM_ERR_TRUST_CHARACTER:
        return "a character outside ASCII, such as a no-break space: type the line again";
    case OCCLUM_ERR_TOO_LARGE:
        return "larger than the limit of 1 GiB";
    case OCCLUM_ERR_NOT_ELF:
        return "not an ELF file";
    case OCCLUM_ERR_UNSIGNED:
        return "not signed (if it was, strip or objcopy probably dropped the signature): "
               "sign it with 'occlum-verify --sign', or attach its detached signature";
    case OCCLUM_ERR_SIGNATURE_FORMAT:
        return "the signature is damaged, or in a format newer than this release";
    case OCCLUM_ERR_UNKNOWN_KEY:
        return "signed by a key that is not trusted";
    case OCCLUM_ERR_REVOKED_KEY:
        return "signed by a revoked key";
    case OCCLUM_ERR_REVOKED_BINARY:
        return "this binary has been revoked";
    case OCCLUM_ERR_OLD_REVISION:
        return "approved by a verifier revision below the trust store's min-revision: "
               "verify and sign it again with a newer release";
    case OCCLUM_ERR_BAD_SIGNATURE:
        return "the signature is not valid: it is damaged or forged";
    case OCCLUM_ERR_POLICY:
        return "signed for a policy version or profile that this host does not run, "
               "or for another policy than the file's own";
    case OCCLUM_ERR_LAYOUT:
        return "not laid out as an approved program is: it was probably changed after signing";
    case OCCLUM_ERR_MODIFIED:
        return "does not match its signature: it was changed after signing";
    case OCCLUM_ERR_OLD_POLICY:
        return "approved under a policy below the trust store's min-policy: "
               "build it again with occlum-cc --policy, then verify and sign it";
    }
    return "unknown status";
}
