.ifndef INCLUDED
INCLUDED = 1
.include "macros.inc"
.macro routine name
	.globl \name
	.type \name,@function
\name:
.endm
.endif
