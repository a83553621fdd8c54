"""What the rewriter knows about x86-64, as tables of AT&T names.

Sets of registers and flags are bit masks. An instruction that no table names is taken to read
every register that it mentions, to write its last operand, and to leave the flags alone.
"""

NAMES = ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi"] + [f"r{n}" for n in range(8, 16)]
AX, CX, DX, BX, SP, BP, SI, DI, R8, R9, R10, R11 = range(12)
RIP = 16
CARRY = 1 << 16
OTHER_FLAGS = 1 << 17
FLAGS = CARRY | OTHER_FLAGS

SUFFIX_WIDTH = {"b": 8, "w": 16, "l": 32, "q": 64}


def mask(*registers: int) -> int:
    return sum(1 << register for register in set(registers))


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARGUMENTS = mask(DI, SI, DX, CX, R8, R9, AX, R10)  # with the vector count and the static chain
CALLEE_SAVED = mask(BX, SP, BP, 12, 13, 14, 15)
CALL_CLOBBERS = ARGUMENTS | mask(R11) | FLAGS
RETURN_READS = CALLEE_SAVED | mask(AX, DX, SI, DI)  # ms_abi keeps the last two

PREFIXES = _words("lock rep repe repz repne repnz")
IGNORED_PREFIXES = _words("notrack bnd xacquire xrelease")

CONDITIONS = {
    name: flags
    for flags, names in (
        (CARRY, "b c nae ae nb nc"),
        (FLAGS, "a nbe be na"),
        (OTHER_FLAGS, "e z ne nz g nle ge nl l nge le ng s ns o no p pe np po"),
    )
    for name in names.split()
}
BRANCHES = {f"j{name}": flags for name, flags in CONDITIONS.items()} | {
    "jrcxz": mask(CX),
    "loop": mask(CX),
    **dict.fromkeys(("loope", "loopz", "loopne", "loopnz"), mask(CX) | OTHER_FLAGS),
}
TRANSFERS = BRANCHES.keys() | {"jmp", "call", "ret"}

# Implicit operands, as (read, may be written).
IMPLICIT = {
    name: effect
    for names, effect in (
        ("mul div idiv", (mask(AX, DX), mask(AX, DX))),
        ("cbtw cwtl cltq cbw cwde cdqe", (mask(AX), mask(AX))),
        ("cwtd cltd cqto cwd cdq cqo", (mask(AX, DX), mask(DX))),
        ("cpuid", (mask(AX, CX), mask(AX, BX, CX, DX))),
        ("rdtsc xgetbv", (mask(CX), mask(AX, CX, DX))),
        ("cmpxchg fnstsw fstsw", (mask(AX), mask(AX))),
        ("cmpxchg8b cmpxchg16b", (mask(AX, BX, CX, DX), mask(AX, DX))),
        ("mulx", (mask(DX), 0)),
        ("shld shrd", (mask(CX), 0)),
        ("lahf", (FLAGS | mask(AX), mask(AX))),
        ("sahf", (mask(AX), 0)),
        ("pcmpestri vpcmpestri pcmpistri vpcmpistri", (mask(AX, DX), mask(CX))),
        ("pcmpestrm vpcmpestrm", (mask(AX, DX), 0)),
        ("adc sbb rcl rcr cmc adcx fcmovb fcmovnb", (CARRY, 0)),
        ("adox fcmove fcmovne fcmovu fcmovnu", (OTHER_FLAGS, 0)),
        ("pushf fcmovbe fcmovnbe", (FLAGS, 0)),
        ("loop loope loopz loopne loopnz", (mask(CX), mask(CX))),
        ("syscall", (ARGUMENTS & ~mask(CX), mask(AX, CX, R11))),
        ("leave", (mask(BP), mask(SP, BP))),
    )
    for name in names.split()
} | {stem + name: (flags, 0) for name, flags in CONDITIONS.items() for stem in ("set", "cmov")}

SHIFTS = _words("shl sal shr sar")
FLAGS_SET = {
    name: flags
    for flags, names in (
        (FLAGS, "add sub adc sbb cmp test and or xor neg mul imul div idiv xadd cmpxchg"),
        (FLAGS, "popcnt lzcnt tzcnt bsf bsr andn bextr blsi blsr blsmsk bzhi ptest vptest"),
        (FLAGS, "comiss comisd ucomiss ucomisd vcomiss vcomisd vucomiss vucomisd"),
        (FLAGS, "fcomi fcomip fucomi fucomip rdrand rdseed"),
        (OTHER_FLAGS, "inc dec"),
        (CARRY, "bt bts btr btc clc stc"),
    )
    for name in names.split()
}

ZERO_EXTENDS = {
    **dict.fromkeys(("movzbl", "movzbq"), 0xFF),
    **dict.fromkeys(("movzwl", "movzwq"), 0xFFFF),
}
# These replace a 32-bit or 64-bit destination without reading it.
OVERWRITES = frozenset(ZERO_EXTENDS) | _words(
    "mov movabs lea pop movsbl movsbq movswl movswq movslq movd vmovd vmovq pmovmskb vpmovmskb "
    "cvttsd2si cvttss2si vcvttsd2si vcvttss2si shlx shrx sarx rorx andn bzhi popcnt"
)
WRITES_NO_OPERAND = _words("cmp test push bt mul div idiv jmp call nop")
WRITES_EVERY_OPERAND = _words("xchg xadd mulx")
BIT_TESTS = _words("bt bts btr btc")

STRINGS = {
    stem + suffix: pointers
    for stem, pointers in (
        ("movs", (SI, DI)),
        ("cmps", (SI, DI)),
        ("lods", (SI,)),
        ("stos", (DI,)),
        ("scas", (DI,)),
    )
    for suffix in ("b", "w", "l", "d", "q", "")
}
MASKED_STORES = _words("maskmovq maskmovdqu vmaskmovdqu")  # through %rdi

NO_ACCESS = ("lea", "nop", "prefetch", "bndcl", "bndcu")
MAY_NOT_ACCESS = ("vmaskmov", "vpmaskmov", "clflush", "clwb")
# The verifier does not take these to show where their address is.
PROVES_NOTHING = (
    *MAY_NOT_ACCESS,
    *("fst", "fist", "fnst", "fbstp", "fsave", "fnsave", "fxsave"),
    *("bt", "unpckh", "punpckh", "vunpckh", "vpunpckh"),
)
WIDE_ACCESS = ("fxsave", "fxrstor", "fsave", "fnsave", "frstor")

SUFFIXED = (
    OVERWRITES
    | SHIFTS
    | WRITES_NO_OPERAND
    | WRITES_EVERY_OPERAND
    | IMPLICIT.keys()
    | FLAGS_SET.keys()
    | _words("ret popf enter in out ins outs iret lret ljmp lcall xlat")
)

TRAPS = _words("ud2 ud2a hlt int3")
GATHERS = frozenset(
    stem + index + element
    for stem, elements in (("vpgather", ("d", "q")), ("vgather", ("ps", "pd")))
    for index in "dq"
    for element in elements
)

# The policy forbids these, and cpuid cannot steer a program away from them, so each is an error.
# Whatever else the verifier's allow-list lacks becomes a trap.
FORBIDDEN = _words(
    "int int1 into sysenter sysexit sysret iret lret ljmp lcall popf enter xlat in out ins outs "
    "cli sti wrfsbase wrgsbase rdfsbase rdgsbase enclu encls enclv rdmsr wrmsr swapgs "
    "lfs lgs lss jecxz"
)
SEGMENTS = _words("cs ds es fs gs ss")
