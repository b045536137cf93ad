// The fused kernel does element-wise work: each thread runs a short program on a few quads of values. All threads take
// the same branches, and intermediate values never reach global memory. An instruction's result stays in real registers
// for the next instruction. A result that is needed later goes to a slot in shared memory, because real registers
// cannot be indexed at run time.

// A Spread says where the four values that a thread reads from an input lie.
enum Spread : u32 {
  whole,    // in one quad, at the thread's own position
  scalar,   // the input has one value
  inQuad,   // in one quad of an input that repeats
  allSame,  // at one address of an input that repeats
  apart,
};

// An Input is a broadcast operand of the program. Position i reads values[i / hold % period].
struct Input {
  const float *values;
  Divisor hold, period;
  Spread spread;
  u32 unused;

  INLINE const float *at(u32 i) const {
    i = hold.quotient(i);
    return values + period.split(i);
  }
};

// An instruction's argument is the number of an input, fromLast for the last result, or a slot's number plus fromSlot.
constexpr u32 fromLast = maxFusedInputs, fromSlot = fromLast + 1, noSlot = ~0u;

struct Instruction {
  float *out;  // where the result is stored, or null if no other step reads it
  Op op;
  u32 argCount, args[3];
  u32 slot;  // where the result is kept for later instructions, or noSlot
  u32 quads, unused;
};

struct Fused {
  u32 size, instructionCount;
  u32 prefetched, unused;  // a bit for each input that is worth loading ahead of its use
  Input inputs[maxFusedInputs];
  Instruction instructions[maxInstructions];
};

// Values are the quads that one thread works on.
struct Values {
  float4 quads[fusedQuads];
};

template <typename F> INLINE Values eachQuadOf(F quad) {
  Values v;
#pragma unroll
  for (u32 q = 0; q < fusedQuads; q++) v.quads[q] = quad(q);
  return v;
}

INLINE float4 fourTimes(float v) { return make_float4(v, v, v, v); }

INLINE float4 &slotOf(u32 slot, u32 q) { return sharedQuads()[(slot * fusedQuads + q) * blockDim.x + threadIdx.x]; }

// fetch returns an instruction's argument at the thread's positions.
INLINE Values fetch(const Fused &d, u32 arg, const Values &last, const u32 (&positions)[fusedQuads]) {
  if (arg == fromLast) return last;
  if (arg > fromLast) return eachQuadOf([&](u32 q) { return slotOf(arg - fromSlot, q); });
  const Input &in = d.inputs[arg];
  if (in.spread == whole) return eachQuadOf([&](u32 q) { return loadQuad(in.values + positions[q]); });
  if (in.spread == scalar) return eachQuadOf([v = *in.values](u32) { return fourTimes(v); });
  if (in.spread == inQuad) return eachQuadOf([&](u32 q) { return loadQuad(in.at(positions[q])); });
  if (in.spread == allSame) return eachQuadOf([&](u32 q) { return fourTimes(*in.at(positions[q])); });
  return eachQuadOf([&](u32 q) {
    u32 i = positions[q];
    return make_float4(*in.at(i), *in.at(i + 1), *in.at(i + 2), *in.at(i + 3));
  });
}

template <typename F> INLINE Values eachOf(const Values &first, const Values &second, const Values &third, F f) {
  return eachQuadOf([&](u32 q) {
    float4 a = first.quads[q], b = second.quads[q], c = third.quads[q];
    return make_float4(f(a.x, b.x, c.x), f(a.y, b.y, c.y), f(a.z, b.z, c.z), f(a.w, b.w, c.w));
  });
}

// run computes one instruction. Its switch has no default, so that the stand-in driver's compiler refuses a missing
// operator.
template <typename F> INLINE Values run(Op op, u32 argCount, F argument) {
  const Values first = argument(0), second = argCount > 1 ? argument(1) : first;
#define RULE(name, third, formula) \
  case name: return eachOf(first, second, third, [=](float a, float b, float c) -> float { return formula; })
#define PLAIN(name, formula) RULE(name, first, formula)
  switch (op) {
    PLAIN(opAdd, a + b);
    PLAIN(opSub, a - b);
    PLAIN(opMul, a * b);
    PLAIN(opDiv, a / b);
    PLAIN(opLess, a < b ? 1.0f : 0.0f);
    PLAIN(opEqual, a == b ? 1.0f : 0.0f);
    RULE(opWhere, argument(2), a == 0 ? c : b);
    PLAIN(opRelu, a <= 0 ? 0.0f : a);
    PLAIN(opReluGrad, b <= 0 ? 0.0f : a);
    PLAIN(opFloor, floorf(a));
    PLAIN(opSqrt, __fsqrt_rn(a));
    PLAIN(opExp, exponential(a));
    PLAIN(opLog, logarithm(a));
    PLAIN(opTanh, hyperbolicTangent(a));
    PLAIN(opErf, errorFunction(a));
    PLAIN(opSigmoid, 1 / (1 + exponential(-a)));
    case opSin:
    PLAIN(opCos, wave(a, op == opSin ? 0.5 : 0));
    PLAIN(opRemainder, exactRemainder(a, b));
    PLAIN(opToFloat16, toFloat16(a));
    PLAIN(opToBfloat16, toBfloat16(a));
  }
#undef PLAIN
#undef RULE
  return eachQuadOf([](u32) { return fourTimes(notANumber()); });
}

INLINE void storeResult(const Instruction &in, u32 i, u32 size, float4 v) {
  if (in.quads && i + 3 < size) return storeQuad(in.out + i, v);
  in.out[i] = v.x;
  if (i + 1 < size) in.out[i + 1] = v.y;
  if (i + 2 < size) in.out[i + 2] = v.z;
  if (i + 3 < size) in.out[i + 3] = v.w;
}

// runProgram runs all the instructions on the quads that start at the positions.
INLINE void runProgram(const Fused &d, const u32 (&positions)[fusedQuads]) {
  for (u32 left = d.prefetched; left; left &= left - 1) {
#pragma unroll
    for (u32 q = 0; q < fusedQuads; q++) prefetch(d.inputs[__ffs(left) - 1].values + positions[q]);
  }
  Values last = {};
  for (u32 n = 0; n < d.instructionCount; n++) {
    const Instruction &in = d.instructions[n];
    last = run(in.op, in.argCount, [&](int k) { return fetch(d, in.args[k], last, positions); });
#pragma unroll
    for (u32 q = 0; q < fusedQuads; q++) {
      if (in.slot != noSlot) slotOf(in.slot, q) = last.quads[q];
      if (in.out) storeResult(in, positions[q], d.size, last.quads[q]);
    }
  }
}

KERNEL(fused, Fused, fusedThreads, 8) {
  u32 positions[fusedQuads];
#pragma unroll
  for (u32 q = 0; q < fusedQuads; q++) {
    positions[q] = 4 * ((block * fusedQuads + q) * blockDim.x + threadIdx.x);
    if (positions[0] >= d.size) return;
    if (positions[q] >= d.size) positions[q] = positions[0];  // a spare quad repeats the work of the first
  }
  runProgram(d, positions);
}
