//! Hands Python what Zydis says of one instruction. No rule of the policy lives here.

use pyo3::exceptions::PyEOFError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};
use zydis::ffi::{DecodedOperand, DecodedOperandKind};
use zydis::{
    AllOperands, Decoder, Formatter, FormatterProperty, InstructionAttributes, MachineMode,
    MemoryOperandType, OperandAction, OperandVisibility, Padding, PrefixType, Register,
    RegisterClass,
};

const RIP: u8 = 16;
const NO_REGISTER: u8 = 18;

#[pyclass(frozen, get_all)]
struct Operand {
    kind: Py<PyString>,
    hidden: bool,
    size: u16,
    written: bool,
    conditional: bool,
    name: &'static str,
    register: u8,
    base: u8,
    index: u8,
    scale: u8,
    displaced: bool,
}

#[pyclass(frozen, get_all)]
struct Instruction {
    head: Py<PyBytes>,
    length: u8,
    mnemonic: Py<PyString>,
    isa_set: Py<PyString>,
    category: Py<PyString>,
    opcode_map: u8,
    opcode: u8,
    operand_width: u8,
    address_width: u8,
    privileged: bool,
    far: bool,
    elides_lock: bool,
    prefixes: Py<PyBytes>,
    ignored_prefixes: Py<PyBytes>,
    displacement_size: u8,
    immediate_size: u8,
    operands: Py<PyTuple>,
}

/// 0 to 15 for any part of a general register, in encoding order.
fn number(register: Register) -> u8 {
    let whole = register.largest_enclosing(MachineMode::LONG_64);
    match register {
        Register::RIP | Register::EIP => RIP,
        _ if whole.class() == RegisterClass::GPR64 => whole.id(),
        _ => NO_REGISTER,
    }
}

fn kind(py: Python<'_>, source: &DecodedOperand) -> Py<PyString> {
    use RegisterClass::{CONTROL, DEBUG, SEGMENT, TEST};
    let name = match &source.kind {
        DecodedOperandKind::Reg(register) => match register.class() {
            SEGMENT | CONTROL | DEBUG | TEST => intern!(py, "system"),
            _ => intern!(py, "register"),
        },
        DecodedOperandKind::Mem(memory) => match memory.ty {
            MemoryOperandType::VSIB => intern!(py, "vector"),
            _ => intern!(py, "memory"),
        },
        DecodedOperandKind::Imm(value) if value.is_relative => intern!(py, "relative"),
        DecodedOperandKind::Imm(_) => intern!(py, "immediate"),
        _ => intern!(py, "other"),
    };
    name.clone().unbind()
}

fn operand(py: Python<'_>, source: &DecodedOperand) -> Operand {
    let mut result = Operand {
        kind: kind(py, source),
        hidden: source.visibility == OperandVisibility::HIDDEN,
        size: source.size / 8,
        written: source.action.intersects(OperandAction::MASK_WRITE),
        conditional: !source.action.intersects(OperandAction::READWRITE),
        name: "",
        register: NO_REGISTER,
        base: NO_REGISTER,
        index: NO_REGISTER,
        scale: 0,
        displaced: false,
    };
    match &source.kind {
        DecodedOperandKind::Reg(register) => {
            result.name = register.static_string().unwrap_or("");
            result.register = number(*register);
        }
        DecodedOperandKind::Mem(memory) => {
            result.base = number(memory.base);
            result.index = number(memory.index);
            result.scale = memory.scale;
            result.displaced = memory.disp.has_displacement;
        }
        _ => {}
    }
    result
}

fn decode_at(code: &[u8], at: usize) -> PyResult<Option<zydis::Instruction<AllOperands>>> {
    match Decoder::new64().decode_first(code.get(at..).unwrap_or_default()) {
        Ok(None) => Err(PyEOFError::new_err("the instruction is cut off")),
        Ok(found) => Ok(found),
        Err(_) => Ok(None),
    }
}

#[pyfunction]
fn decode(py: Python<'_>, code: &[u8], at: usize) -> PyResult<Option<Instruction>> {
    let Some(found) = decode_at(code, at)? else {
        return Ok(None);
    };
    // Not `raw.modrm` or `raw.sib`: the crate lays them out one byte off from the C library.
    let raw = &found.raw;
    let prefixes = &raw.prefixes[..raw.prefix_count.into()];
    let ignored = prefixes.iter().filter(|p| p.ty == PrefixType::IGNORED);
    let displacement_size = raw.disp.size / 8;
    let immediate_size = (raw.imm[0].size + raw.imm[1].size) / 8;
    let head_size = found.length - displacement_size - immediate_size;
    let elision = InstructionAttributes::HAS_XACQUIRE | InstructionAttributes::HAS_XRELEASE;
    let name = |text: &str| PyString::intern(py, text).unbind();
    Ok(Some(Instruction {
        head: PyBytes::new(py, &code[at..][..head_size.into()]).unbind(),
        length: found.length,
        mnemonic: name(found.mnemonic.static_string().unwrap_or("")),
        isa_set: name(&format!("{:?}", found.meta.isa_set)),
        category: name(&format!("{:?}", found.meta.category)),
        opcode_map: found.opcode_map as u8,
        opcode: found.opcode,
        operand_width: found.operand_width,
        address_width: found.address_width,
        privileged: found
            .attributes
            .contains(InstructionAttributes::IS_PRIVILEGED),
        far: found.meta.branch_type == zydis::BranchType::FAR,
        elides_lock: found.attributes.intersects(elision),
        prefixes: PyBytes::new(py, &code[at..][..prefixes.len()]).unbind(),
        ignored_prefixes: PyBytes::new(py, &ignored.map(|p| p.value).collect::<Vec<_>>()).unbind(),
        displacement_size,
        immediate_size,
        operands: PyTuple::new(py, found.operands().iter().map(|o| operand(py, o)))?.unbind(),
    }))
}

#[pyfunction]
fn text(code: &[u8], at: usize, address: u64) -> Option<String> {
    let found = decode_at(code, at).ok()??;
    let mut formatter = Formatter::att();
    for property in [
        FormatterProperty::HexUppercase(false),
        FormatterProperty::AddressPaddingAbsolute(Padding::DISABLED),
        FormatterProperty::DisplacementPadding(Padding::DISABLED),
        FormatterProperty::ImmediatePadding(Padding::DISABLED),
    ] {
        formatter.set_property(property).ok()?;
    }
    formatter.format(Some(address), &found).ok()
}

/// Decodes every instruction in turn, with its operands: the yardstick of the benchmarks.
#[pyfunction]
fn count_instructions(code: &[u8]) -> usize {
    let (mut at, mut count) = (0, 0);
    while let Ok(found) = decode_at(code, at) {
        at += std::hint::black_box(&found)
            .as_ref()
            .map_or(1, |instruction| instruction.length.into());
        count += 1;
    }
    count
}

#[pymodule]
fn _zydis(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Instruction>()?;
    module.add_class::<Operand>()?;
    module.add_function(wrap_pyfunction!(decode, module)?)?;
    module.add_function(wrap_pyfunction!(text, module)?)?;
    module.add_function(wrap_pyfunction!(count_instructions, module)?)
}
