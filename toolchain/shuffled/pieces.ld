/* Follows program.ld in a link with --shuffle: the table of pieces is the whole last segment. */
PHDRS {
  pieces PT_LOAD FLAGS(4);
}

SECTIONS {
  .occlum.pieces ALIGN(_end, 0x1000) : { @WORDS@ } :pieces
}
