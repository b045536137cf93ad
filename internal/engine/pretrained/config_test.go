package pretrained_test

import (
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// refused fails the test unless err mentions want.
func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("the error is %v, and should mention %q", err, want)
	}
}

func TestAnUnknownFamilyOrSettingIsRefusedByName(t *testing.T) {
	for _, c := range []struct{ family, settings, want string }{
		{"llama", `"model_type": "mamba"`, `model_type to "mamba"`},
		{"llama", `"model_type": null`, "no model_type"},
		{"llama", `"rope_scaling": {"rope_type": "yarn", "factor": 4}`, `rope_scaling.rope_type to "yarn"`},
		{"llama", `"rope_scaling": {"type": "dynamic"}`, `rope_scaling.type to "dynamic"`},
		{"llama", `"rope_scaling": {"rope_type": "llama3", "high_freq_factor": 1}`, "above low_freq_factor"},
		{"mistral", `"rope_parameters": {"mrope_section": [2, 2]}`, "rope_parameters.mrope_section"},
		{"llama", `"partial_rotary_factor": 0.5`, "partial_rotary_factor to 0.5"},
		{"llama", `"rope_interleaved": true`, "rope_interleaved"},
		{"llama", `"final_logit_softcapping": 30`, "final_logit_softcapping"},
		{"llama", `"hidden_act": "relu2"`, `hidden_act to "relu2"`},
		{"llama", `"quantization_config": {"bits": 4}`, "quantized"},
		{"llama", `"auto_map": {"AutoModel": "custom.Model"}`, "never runs"},
		{"llama", `"num_key_value_heads": 3`, "no multiple of num_key_value_heads"},
		{"llama", `"head_dim": 7`, "even number"},
		{"llama", `"num_attention_heads": 64`, "a head has 0 values"},
		{"llama", `"num_attention_heads": 0`, "num_attention_heads to 0"},
		{"llama", `"num_hidden_layers": 1000000000`, "num_hidden_layers"},
		{"llama", `"hidden_size": "32"`, "wrong type"},
		{"llama", `"rms_norm_eps": 0`, "rms_norm_eps"},
		{"llama", `"vocab_size": 16000000, "hidden_size": 1024`, "past the limit"},
		{"llama", `"num_hidden_layers": 256, "hidden_size": 1024, "intermediate_size": 65536`, "the limit is"},
		{"mistral", `"layer_types": ["full_attention", "sliding_attention"]`, "layer_types"},
		{"qwen3", `"layer_types": ["full_attention", "linear_attention"]`, "linear_attention"},
		{"qwen3", `"layer_types": ["full_attention"]`, "each of the 2 layers"},
		{"gpt2", `"add_cross_attention": true`, "add_cross_attention"},
		{"gpt2", `"resid_pdrop": 1`, "resid_pdrop"},
		{"gpt2", `"n_head": 5`, "must divide"},
		{"bert", `"position_embedding_type": "relative_key"`, "relative_key"},
		{"bert", `"is_decoder": true`, "is_decoder"},
		{"bert", `"pruned_heads": {"0": [1]}`, "pruned_heads"},
		{"distilbert", `"sinusoidal_pos_embds": true`, "sinusoidal_pos_embds"},
	} {
		_, err := pretrained.ParseConfig([]byte(with(pretrained.Small[c.family], c.settings)))
		refused(t, err, c.want)
	}
	_, err := pretrained.ParseConfig([]byte("[]"))
	refused(t, err, "not a JSON object")
}

func TestNotesAndSettingsThatAreSwitchedOffAreAccepted(t *testing.T) {
	config := "\ufeff" + with(pretrained.Small["qwen2"], `"_name_or_path": "x", "transformers_version": "4.40.0",
		"use_mrope": false, "pruned_heads": {}, "rope_scaling": null, "eos_token_id": [1, 2], "unsloth_fixed": true`)
	_, err := pretrained.ParseConfig([]byte(config))
	jobtest.Check(t, err)
}

func TestTheSampleConfigsHaveTheSizesOfTheirModels(t *testing.T) {
	for config, want := range map[string]int64{
		pretrained.SmolLM2Config: 134_515_008, pretrained.Llama1BConfig: 1_235_814_400,
		pretrained.Llama8BConfig: 8_030_261_248,
	} {
		m, err := pretrained.Outline([]byte(config))
		jobtest.Check(t, err)
		if m.Parameters() != want || m.Bytes() != 2*want {
			t.Errorf("the base has %d parameters in %d bytes, want %d in bfloat16", m.Parameters(), m.Bytes(), want)
		}
		_, err = pretrained.DecodeManifest(m.Encode())
		jobtest.Check(t, err)
	}
}

// A config that is accepted must give a model that can be built.
func FuzzConfig(f *testing.F) {
	for _, config := range pretrained.Small {
		f.Add([]byte(config))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		m, err := pretrained.Outline(text)
		if err != nil {
			return
		}
		c, err := pretrained.ParseConfig(text)
		jobtest.Check(t, err)
		tuning := pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 1, Alpha: 1}}
		if c.Encoder {
			tuning.Classes = 2
		}
		_, err = pretrained.New(m, tuning)
		jobtest.Check(t, err)
	})
}
