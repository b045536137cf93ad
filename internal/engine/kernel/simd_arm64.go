package kernel

func supported() []*simd { return []*simd{&neon} }
