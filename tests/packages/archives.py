"""The upstream archives of Debian 12's source packages."""

# name: (the file, the folder wanted from it, its SHA-256)
ARCHIVES = {
    "byacc": (
        *("byacc_2.0.20221106.orig.tar.gz", "byacc-20221106"),
        "a899be227bbcac9cf7700f7dbb5a8494688f1f9f0617b510762daeace47b9d12",
    ),
    "bzip2": (
        *("bzip2_1.0.8.orig.tar.gz", "bzip2-1.0.8"),
        "ab5a03176ee106d3f0fa90e381da478ddae405918153cca248e682cd0c4a2269",
    ),
    "cjson": (
        *("cjson_1.7.15.orig.tar.gz", "cJSON-1.7.15"),
        "5308fd4bd90cef7aa060558514de6a1a4a0819974a26e6ed13973c5f624c24b2",
    ),
    "cmark": (
        *("cmark_0.30.2.orig.tar.gz", "cmark-0.30.2"),
        "6c7d2bcaea1433d977d8fed0b55b71c9d045a7cdf616e3cd2dce9007da753db3",
    ),
    "ed": (
        *("ed_1.19.orig.tar.gz", "ed-1.19"),
        "8e5c3e7c84972e73957ff396b8318a21795f86547dd1fe4ec4232a9e6e44ca1d",
    ),
    "expat": (
        *("expat_2.5.0.orig.tar.gz", "libexpat-R_2_5_0/expat"),
        "ab00ee05c7067fd10a35c5d2a4922ebba746ddd50ff83b79c828da17bbdf1757",
    ),
    "figlet": (
        *("figlet_2.2.5.orig.tar.gz", "figlet-2.2.5"),
        "bf88c40fd0f077dab2712f54f8d39ac952e4e9f2e1882f1195be9e5e4257417d",
    ),
    "fribidi": (
        *("fribidi_1.0.8.orig.tar.bz2", "fribidi-1.0.8"),
        "94c7b68d86ad2a9613b4dcffe7bbeb03523d63b5b37918bdf2e4ef34195c1e6c",
    ),
    "gperf": (
        *("gperf_3.1.orig.tar.gz", "gperf-3.1"),
        "1f88819b78187350e7e6ca24b5e15cbf4083659773508d3f018b9b525e9d1cb8",
    ),
    "hello": (
        *("hello_2.10.orig.tar.gz", "hello-2.10"),
        "31e066137a962676e89f69d1b65382de95a7ef7d914b8cb956f41ea72e0f516b",
    ),
    "http-parser": (
        *("http-parser_2.9.4.orig.tar.gz", "http-parser-2.9.4"),
        "467b9e30fd0979ee301065e70f637d525c28193449e1b13fbcb1b1fab3ad224f",
    ),
    "jansson": (
        *("jansson_2.14.orig.tar.gz", "jansson-2.14"),
        "c739578bf6b764aa0752db9a2fdadcfe921c78f1228c7ec0bb47fa804c55d17b",
    ),
    "json-c": (
        *("json-c_0.16.orig.tar.gz", "json-c-json-c-0.16-20220414"),
        "3ecaeedffd99a60b1262819f9e60d7d983844073abc74e495cb822b251904185",
    ),
    "libdeflate": (
        *("libdeflate_1.14.orig.tar.gz", "libdeflate-1.14"),
        "89e7df898c37c3427b0f39aadcf733731321a278771d20fc553f92da8d4808ac",
    ),
    "libogg": (
        *("libogg_1.3.5.orig.tar.xz", "libogg-1.3.5"),
        "c4d91be36fc8e54deae7575241e03f4211eb102afb3fc0775fbbc1b740016705",
    ),
    "libsrtp2": (
        *("libsrtp2_2.5.0.orig.tar.gz", "libsrtp-2.5.0"),
        "8a43ef8e9ae2b665292591af62aa1a4ae41e468b6d98d8258f91478735da4e09",
    ),
    "libyaml": (
        *("libyaml_0.2.5.orig.tar.gz", "libyaml-0.2.5"),
        "fa240dbf262be053f3898006d502d514936c818e422afdcf33921c63bed9bf2e",
    ),
    "lmdb": (
        *("lmdb_0.9.24.orig.tar.gz", "lmdb-0.9.24/libraries/liblmdb"),
        "8e7200fdc9bb09b0cfad1d4eee8b20d539e43fe05c7ef9406247d64659c4a480",
    ),
    "lz4": (
        *("lz4_1.9.4.orig.tar.gz", "lz4-1.9.4"),
        "0b0e3aa07c8c063ddf40b082bdf7e37a1562bda40a0ff5272957f3e987e0e54b",
    ),
    "lzip": (
        *("lzip_1.23.orig.tar.xz", "lzip-1.23"),
        "d269d8e204579cb7047d6187bce741acb484a27e24cf24f20cf017c48574147c",
    ),
    "mawk": (
        *("mawk_1.3.4.20200120.orig.tar.gz", "mawk-1.3.4-20200120"),
        "7fd4cd1e1fae9290fe089171181bbc6291dfd9bca939ca804f0ddb851c8b8237",
    ),
    "serd": (
        *("serd_0.30.16.orig.tar.xz", "serd-0.30.16"),
        "f50f486da519cdd8d03b20c9e42414e459133f5a244411d8e63caef8d9ac9146",
    ),
    "tinyxml2": (
        *("tinyxml2_9.0.0+dfsg.orig.tar.xz", "tinyxml2-9.0.0"),
        "96510f47a5db537f70dff3e83dd71fd2180cbba4aa76c589a549467e7f34bc9b",
    ),
    "xxhash": (
        *("xxhash_0.8.1.orig.tar.gz", "xxHash-0.8.1"),
        "3bb6b7d6f30c591dd65aaaff1c8b7a5b94d81687998ca9400082c739a690436c",
    ),
    "yajl": (
        *("yajl_2.1.0.orig.tar.gz", "yajl-2.1.0"),
        "3fb73364a5a30efe615046d07e6db9d09fd2b41c763c5f7d3bfb121cd5c5ac5a",
    ),
}
