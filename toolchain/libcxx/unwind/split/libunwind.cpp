// libunwind for two stacks, as _analysis/describing.py describes them: the frame is found from
// %r15, and %rsp leads to the return address, which no plain load can reach.
#include <libunwind.h>

#include "config.h"
#include "libunwind_ext.h"

#include "AddressSpace.hpp"
#include "UnwindCursor.hpp"

extern "C" _LIBUNWIND_HIDDEN uintptr_t __occlum_return_address(uintptr_t control);

namespace libunwind {

constexpr uintptr_t IS_CONTROL = uintptr_t{1} << 62; // see context.s

// What libunwind calls the stack pointer is that of the data.
struct SplitRegisters : Registers_x86_64 {
    using Registers_x86_64::Registers_x86_64;

    static int named(int number) { return number == UNW_REG_SP ? UNW_X86_64_R15 : number; }
    uint64_t getRegister(int number) const { return Registers_x86_64::getRegister(named(number)); }
    void setRegister(int number, uint64_t to) { Registers_x86_64::setRegister(named(number), to); }
    uint64_t getSP() const { return getR15(); }
    void setSP(uint64_t to) { setR15(to); }
};

template <>
uintptr_t DwarfInstructions<LocalAddressSpace, SplitRegisters>::getSavedRegister(
    LocalAddressSpace &memory, const SplitRegisters &registers, uintptr_t frame,
    const RegisterLocation &rule)
{
    using Parser = CFI_Parser<LocalAddressSpace>;
    auto computed = [&] { return evaluateExpression(rule.value, memory, registers, frame); };
    auto at = [&](uintptr_t address) {
        return address & IS_CONTROL ? __occlum_return_address(address) : memory.getP(address);
    };
    switch (rule.location) {
    case Parser::kRegisterOffsetFromCFA:
        return frame + rule.value;
    case Parser::kRegisterInCFA:
        return at(frame + rule.value);
    case Parser::kRegisterIsExpression:
        return computed();
    case Parser::kRegisterAtExpression:
        return at(computed());
    case Parser::kRegisterInRegister:
        return registers.getRegister(rule.value);
    default:
        return 0;
    }
}

} // namespace libunwind

#define Registers_x86_64 SplitRegisters
#include <libunwind.cpp>
