package pretrained

var qwenDefaults = llamaDefaults{vocabulary: 151936, positions: 32768, innerWidth: 22016, keyHeads: 32}

// readQwen2 reads a Llama whose queries, keys and values have biases.
func readQwen2(c *Config, s settings) {
	l := newLlama(c, s, "Qwen2ForCausalLM", qwenDefaults)
	l.qkvBias = true
	readQwenWindows(s, l.windows)
}

// readQwen3 reads a Llama that normalizes each head of its queries and keys.
func readQwen3(c *Config, s settings) {
	defaults := qwenDefaults
	defaults.headWidth = 128
	l := newLlama(c, s, "Qwen3ForCausalLM", defaults)
	l.qkvBias, l.normalizesHeads = get(s, "attention_bias", false), true
	l.outputBias = l.qkvBias
	readQwenWindows(s, l.windows)
}

// readQwenWindows sets the size of each layer's sliding window. Without layer_types, the later layers slide.
func readQwenWindows(s settings, windows []int) {
	size, firstSliding := 0, get(s, "max_window_layers", 28)
	s.ignore("sliding_window")
	if get(s, "use_sliding_window", false) {
		size = readWindow(s)
	}
	types := get[[]string](s, "layer_types", nil)
	if types != nil && len(types) != len(windows) {
		s.fail("layer_types", "and it must have an entry for each of the %d layers", len(windows))
		return
	}
	for layer := range windows {
		switch {
		case types == nil && layer >= firstSliding, types != nil && types[layer] == "sliding_attention" && size > 0:
			windows[layer] = size
		case types != nil && types[layer] != "full_attention":
			s.fail("layer_types", "and Assay supports only full_attention, and sliding_attention with a window")
		}
	}
}
