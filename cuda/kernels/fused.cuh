// The fused kernel does element-wise work: each thread runs a short program on a quad of values. The program's
// registers are in shared memory, because real registers cannot be indexed at run time. All threads take the same
// branches, and intermediate values never reach global memory.

// Op numbers the element-wise operators. The order must match graph.Elementwise.
enum Op : u32 {
  opAdd, opSub, opMul, opDiv, opLess, opEqual, opWhere, opRelu, opReluGrad, opFloor, opSqrt, opExp, opLog, opTanh,
  opErf, opSigmoid, opSin, opCos, opRemainder, opToFloat16, opToBfloat16
};

// A Spread says where the four values that a thread reads from an input lie: apart, in one quad, or all at the same
// address.
enum Spread : u32 { apart, inQuad, allSame };

// An Input is a broadcast operand of the program. Position i reads values[i / hold % period].
struct Input {
  const float *values;
  Divisor hold, period;
  u32 spread, unused;

  INLINE const float *at(u32 i) const {
    i = hold.quotient(i);
    return values + period.split(i);
  }
};

struct Instruction {
  float *out;  // where the result is stored, or null if it stays in its register
  u32 op, args[3], result, quads;
};

struct Fused {
  u32 size, inputCount, instructionCount, unused;
  Input inputs[12];
  Instruction instructions[24];
};

template <typename F> INLINE float4 eachOf(float4 a, float4 b, float4 c, F f) {
  return make_float4(f(a.x, b.x, c.x), f(a.y, b.y, c.y), f(a.z, b.z, c.z), f(a.w, b.w, c.w));
}

INLINE float4 apply(u32 op, float4 first, float4 second, float4 third) {
#define RULE(name, formula) \
  case name: return eachOf(first, second, third, [=](float a, float b, float c) -> float { return formula; })
  switch (op) {
    RULE(opAdd, a + b);
    RULE(opSub, a - b);
    RULE(opMul, a * b);
    RULE(opDiv, a / b);
    RULE(opLess, a < b ? 1.0f : 0.0f);
    RULE(opEqual, a == b ? 1.0f : 0.0f);
    RULE(opWhere, a == 0 ? c : b);
    RULE(opRelu, a <= 0 ? 0.0f : a);
    RULE(opReluGrad, b <= 0 ? 0.0f : a);
    RULE(opFloor, floorf(a));
    RULE(opSqrt, __fsqrt_rn(a));
    RULE(opExp, exponential(a));
    RULE(opLog, logarithm(a));
    RULE(opTanh, hyperbolicTangent(a));
    RULE(opErf, errorFunction(a));
    RULE(opSigmoid, 1 / (1 + exponential(-a)));
    RULE(opRemainder, exactRemainder(a, b));
    RULE(opToFloat16, toFloat16(a));
    RULE(opToBfloat16, toBfloat16(a));
    default: RULE(opCos, wave(a, op == opSin ? 0.5 : 0));
  }
#undef RULE
}

KERNEL fused(const Fused *__restrict__ d) {
  u32 i = 4 * threadNumber();
  if (i >= d->size) return;
  float4 *registers = sharedQuads() + threadIdx.x;
  for (u32 n = 0; n < d->inputCount; n++) {
    const Input &in = d->inputs[n];
    float4 &quad = registers[n * blockDim.x];
    if (in.spread == inQuad) {
      quad = loadQuad(in.at(i));
    } else if (in.spread == allSame) {
      float v = *in.at(i);
      quad = make_float4(v, v, v, v);
    } else {
      quad = make_float4(*in.at(i), *in.at(i + 1), *in.at(i + 2), *in.at(i + 3));
    }
  }
  for (u32 n = 0; n < d->instructionCount; n++) {
    const Instruction &in = d->instructions[n];
    float4 v = apply(in.op, registers[in.args[0] * blockDim.x], registers[in.args[1] * blockDim.x],
                     registers[in.args[2] * blockDim.x]);
    registers[in.result * blockDim.x] = v;
    if (in.quads) {
      storeQuad(in.out + i, v);
    } else if (in.out) {
      in.out[i] = v.x;
      if (i + 1 < d->size) in.out[i + 1] = v.y;
      if (i + 2 < d->size) in.out[i + 2] = v.z;
      if (i + 3 < d->size) in.out[i + 3] = v.w;
    }
  }
}
