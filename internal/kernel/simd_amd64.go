package kernel

import "golang.org/x/sys/cpu"

//go:generate go run -C gen . -pkg kernel -out ../asm_amd64.s -stubs ../asm_amd64.go

func supported() []*simd {
	switch x := &cpu.X86; {
	case !x.HasAVX2 || !x.HasFMA:
		return nil
	case !x.HasAVX512F || !x.HasAVX512DQ:
		return []*simd{&avx2}
	default:
		return []*simd{&avx512, &avx2}
	}
}

var avx512 = simd{
	name:       "avx512",
	lanes:      16,
	blockCols:  528,
	tile:       [...]func(int, *float32, *float32, *float32, int, bool, *float32){tile1AVX512, tile2AVX512, tile3AVX512},
	transpose8: transpose8AVX2,
	copyRows:   copyRowsAVX2,
	add:        addAVX512,
	sub:        subAVX512,
	mul:        mulAVX512,
	div:        divAVX512,
	reluGrad:   reluGradAVX512,
	mulScalar:  mulScalarAVX512,
	divScalar:  divScalarAVX512,
	relu:       reluAVX512,
	addScalar:  addScalarAVX512,
	less:       lessAVX512,
	equal:      equalAVX512,
	where:      whereAVX512,
	sqrt:       sqrtAVX512,
	exp:        expAVX512,
	rational:   rationalAVX512,
	fromPixels: fromPixelsAVX512,
	sum:        sumAVX512,
	nonFinite:  nonFiniteAVX512,
	distance:   distanceAVX512,
	momentum:   momentumAVX512,
	descend:    descendAVX512,
	adam:       adamAVX512,
}

var avx2 = simd{
	name:       "avx2",
	lanes:      8,
	blockCols:  264,
	tile:       [...]func(int, *float32, *float32, *float32, int, bool, *float32){tile1AVX2, tile2AVX2, tile3AVX2},
	transpose8: transpose8AVX2,
	copyRows:   copyRowsAVX2,
	add:        addAVX2,
	sub:        subAVX2,
	mul:        mulAVX2,
	div:        divAVX2,
	reluGrad:   reluGradAVX2,
	mulScalar:  mulScalarAVX2,
	divScalar:  divScalarAVX2,
	relu:       reluAVX2,
	addScalar:  addScalarAVX2,
	less:       lessAVX2,
	equal:      equalAVX2,
	where:      whereAVX2,
	sqrt:       sqrtAVX2,
	exp:        expAVX2,
	rational:   rationalAVX2,
	fromPixels: fromPixelsAVX2,
	sum:        sumAVX2,
	nonFinite:  nonFiniteAVX2,
	distance:   distanceAVX2,
	momentum:   momentumAVX2,
	descend:    descendAVX2,
	adam:       adamAVX2,
}
