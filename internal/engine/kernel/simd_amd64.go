package kernel

import "golang.org/x/sys/cpu"

func supported() []*simd {
	switch x := &cpu.X86; {
	case !x.HasAVX2 || !x.HasFMA:
		return nil
	case !x.HasAVX512F || !x.HasAVX512DQ || !x.HasAVX512VL:
		return []*simd{&avx2}
	default:
		return []*simd{&avx512, &avx2}
	}
}
