#include "textflag.h"

// Each 64-bit lane holds one word of one block in its lower half, and its upper half means nothing.
// The lanes hold the blocks in the order 0, 2, 1, 3, which unpacking turns into the order of the stream.
DATA laneOrder<>+0(SB)/8, $0
DATA laneOrder<>+8(SB)/8, $2
DATA laneOrder<>+16(SB)/8, $1
DATA laneOrder<>+24(SB)/8, $3
GLOBL laneOrder<>(SB), RODATA|NOPTR, $32

// These are Philox's two multipliers, and the number of blocks in a register.
DATA constants<>+0(SB)/4, $0xd2511f53
DATA constants<>+4(SB)/4, $0xcd9e8d57
DATA constants<>+8(SB)/4, $4
GLOBL constants<>(SB), RODATA|NOPTR, $12

// START sets the words of four blocks to their counters, and advances the counter in Y12 by the step in Y13.
#define START(a, b, c, d) \
	VMOVDQA      Y12, a    \
	VPADDD       Y13, Y12, Y12 \
	VPBROADCASTD 4(SI), b  \
	VPBROADCASTD 8(SI), c  \
	VPBROADCASTD 12(SI), d

// MIX is the function mix on four blocks, with the keys in Y10 and Y11 and the multipliers in Y14 and Y15.
#define MIX(a, b, c, d) \
	VPMULUDQ Y14, a, Y8 \
	VPMULUDQ Y15, c, Y9 \
	VPXOR    Y10, b, b  \
	VPXOR    Y11, d, d  \
	VPSRLQ   $32, Y9, a \
	VPSRLQ   $32, Y8, c \
	VPXOR    b, a, a    \
	VPXOR    d, c, c    \
	VMOVDQA  Y9, b      \
	VMOVDQA  Y8, d

// STORE writes four blocks at DI, and advances DI.
#define STORE(a, b, c, d) \
	VPSLLQ      $32, b, b      \
	VPSLLQ      $32, d, d      \
	VPBLENDD    $0xaa, b, a, a \
	VPBLENDD    $0xaa, d, c, c \
	VPUNPCKLQDQ c, a, b        \
	VPUNPCKHQDQ c, a, d        \
	VMOVDQU     b, (DI)        \
	VMOVDQU     d, 32(DI)      \
	ADDQ        $64, DI

// func blocksAVX2(dst []uint32, counter *[4]uint32, keys *[10][2]uint32)
TEXT ·blocksAVX2(SB), NOSPLIT, $0-40
	MOVQ         dst_base+0(FP), DI
	MOVQ         dst_len+8(FP), CX
	MOVQ         counter+24(FP), SI
	MOVQ         keys+32(FP), DX
	VPBROADCASTD (SI), Y12
	VPADDD       laneOrder<>(SB), Y12, Y12
	VPBROADCASTD constants<>+8(SB), Y13
	VPBROADCASTD constants<>+0(SB), Y14
	VPBROADCASTD constants<>+4(SB), Y15

group:
	START(Y0, Y1, Y2, Y3)
	START(Y4, Y5, Y6, Y7)
	XORQ AX, AX

round:
	VPBROADCASTD (DX)(AX*8), Y10
	VPBROADCASTD 4(DX)(AX*8), Y11
	MIX(Y0, Y1, Y2, Y3)
	MIX(Y4, Y5, Y6, Y7)
	INCQ         AX
	CMPQ         AX, $10
	JLT          round

	STORE(Y0, Y1, Y2, Y3)
	STORE(Y4, Y5, Y6, Y7)
	SUBQ $32, CX
	JGT  group
	VZEROUPPER
	RET
