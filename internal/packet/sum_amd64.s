//go:build !purego

#include "textflag.h"

// BODY adds the CX bytes at SI to AX, and clobbers BX, CX, DX, SI, DI and Y0-Y3.
// It also copies them to DI if COPYING is defined to emit its instruction.

// A vector has no carry. Y0 sums whole lanes, wrapping, and Y1 their upper
// halves, from which the sum of the lower halves follows.
#define VECTOR(off) \
	VMOVDQU off(SI), Y2; \
	COPYING(VMOVDQU, Y2, off(DI)); \
	VPSRLQ  $32, Y2, Y3; \
	VPADDQ  Y2, Y0, Y0; \
	VPADDQ  Y3, Y1, Y1

#define MOVE16(off) \
	COPYING(MOVUPS, off(SI), X0); \
	COPYING(MOVUPS, X0, off(DI))

#define BLOCK(first, off) \
	MOVE16(off); \
	MOVE16(off+16); \
	first off(SI), AX; \
	ADCQ  off+8(SI), AX; \
	ADCQ  off+16(SI), AX; \
	ADCQ  off+24(SI), AX

#define ADVANCE(n) \
	ADDQ $n, SI; \
	COPYING(ADDQ, $n, DI); \
	SUBQ $n, CX

#define BODY \
	CMPQ CX, $128; \
	JAE  long; \
blocks: \
	CMPQ CX, $64; \
	JB   block; \
	BLOCK(ADDQ, 0); \
	BLOCK(ADCQ, 32); \
	ADCQ $0, AX; \
	ADVANCE(64); \
	JZ   done; \
	JMP  blocks; \
block: \
	CMPQ CX, $32; \
	JB   words; \
	BLOCK(ADDQ, 0); \
	ADCQ $0, AX; \
	ADVANCE(32); \
words: \
	CMPQ CX, $8; \
	JB   four; \
	MOVQ (SI), DX; \
	COPYING(MOVQ, DX, (DI)); \
	ADDQ DX, AX; \
	ADCQ $0, AX; \
	ADVANCE(8); \
	JNZ  words; \
	JMP  done; \
four: \
	XORL BX, BX; \
	CMPQ CX, $4; \
	JB   two; \
	MOVL (SI), BX; \
	COPYING(MOVL, BX, (DI)); \
	ADVANCE(4); \
two: \
	CMPQ CX, $2; \
	JB   one; \
	MOVWLZX (SI), DX; \
	COPYING(MOVW, DX, (DI)); \
	ADDQ DX, BX; \
	ADVANCE(2); \
one: \
	TESTQ CX, CX; \
	JZ   last; \
	MOVBLZX (SI), DX; \
	COPYING(MOVB, DX, (DI)); \
	ADDQ DX, BX; \
last: \
	ADDQ BX, AX; \
	ADCQ $0, AX; \
	JMP  done; \
long: \
	CMPB ·useAVX2(SB), $0; \
	JEQ  blocks; \
	VPXOR Y0, Y0, Y0; \
	VPXOR Y1, Y1, Y1; \
vectors: \
	VECTOR(0); \
	VECTOR(32); \
	VECTOR(64); \
	VECTOR(96); \
	ADVANCE(128); \
	CMPQ CX, $128; \
	JAE  vectors; \
	VPSLLQ $32, Y1, Y2; \
	VPSUBQ Y2, Y0, Y0; \
	VPADDQ Y1, Y0, Y0; \
	VEXTRACTI128 $1, Y0, X1; \
	VPADDQ X1, X0, X0; \
	VPSRLDQ $8, X0, X1; \
	VPADDQ X1, X0, X0; \
	VMOVQ X0, DX; \
	VZEROUPPER; \
	ADDQ DX, AX; \
	ADCQ $0, AX; \
	JMP  blocks; \
done:

// FOLD leaves the 16-bit sum of AX in AX.
#define FOLD \
	MOVQ AX, DX; \
	SHRQ $32, DX; \
	ADDL DX, AX; \
	ADCL $0, AX; \
	MOVL AX, DX; \
	ROLL $16, DX; \
	ADDL DX, AX; \
	SHRL $16, AX

// func verify(udp *byte, size int, pseudo uint64) bool
TEXT ·verify(SB), NOSPLIT, $0-25
	MOVQ udp+0(FP), SI
	MOVQ size+8(FP), CX
	MOVQ pseudo+16(FP), AX
	ADDQ (SI), AX
	ADCQ $0, AX
	ADDQ $8, SI
	SUBQ $8, CX
#define COPYING(op, from, to)
	BODY
#undef COPYING
	FOLD
	CMPL  AX, $0xffff
	SETEQ ret+24(FP)
	RET

// func put(h *Header, frame, payload []byte, ecn uint8) int
TEXT ·put(SB), NOSPLIT, $0-72
	MOVQ    h+0(FP), R8
	MOVQ    frame_base+8(FP), DI
	MOVQ    frame_len+16(FP), R9
	MOVQ    payload_base+32(FP), SI
	MOVQ    payload_len+40(FP), CX
	MOVBLZX 63(R8), R10
	LEAQ    (R10)(CX*1), R11
	CMPB    ecn+56(FP), $0
	JNE     generic
	CMPQ    R9, R11
	JB      generic             // which panics
	CMPQ    R9, $128
	JB      generic
	MOVQ    R11, ret+64(FP)

	MOVUPS (R8), X0
	MOVUPS 16(R8), X1
	MOVUPS 32(R8), X2
	MOVUPS X0, (DI)
	MOVUPS X1, 16(DI)
	MOVUPS X2, 32(DI)

	// From here on, offsets count back from the header's end, as a tag does not
	// change those. R11 is the UDP length field.
	LEAL    8(CX), R11
	ROLW    $8, R11
	CMPL    R10, $48
	JA      ipv6
	ADDQ    R10, DI
	MOVWLZX -26(R8)(R10*1), AX
	LEAL    28(CX), DX
	ROLW    $8, DX
	MOVW    DX, -26(DI)
	MOVWLZX 60(R8), BX          // the ID
	MOVWLZX 58(R8), R9
	ADDL    BX, R9
	MOVW    R9, 60(R8)
	ROLW    $8, BX
	MOVW    BX, -24(DI)
	ADDW    -18(R8)(R10*1), DX
	ADCW    BX, DX
	ADCW    $0, DX
	NOTL    DX
	MOVW    DX, -18(DI)

udp:
	LEAQ (AX)(R11*2), AX
	MOVQ DI, R9
#define COPYING(op, from, to) op from, to
	BODY
	FOLD
	XORL  $0xffff, AX
	MOVL  $0xffff, DX
	CMOVLEQ DX, AX
	SHLL  $16, AX
	ORL   R11, AX
	MOVL  AX, -4(R9)
	RET

ipv6:
	MOVUPS  48(R8), X0
	MOVUPS  X0, 48(DI)
	ADDQ    R10, DI
	MOVWLZX -44(R8)(R10*1), AX
	MOVW    R11, -44(DI)
	JMP     udp

generic:
	JMP ·putGeneric(SB)
