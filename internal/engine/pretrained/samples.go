package pretrained

// These configs have the shapes of well-known models, for benchmarks and quotes on Seeded or Outline bases.
const (
	// SmolLM2Config has the shape of SmolLM2-135M.
	SmolLM2Config = `{"model_type": "llama", "vocab_size": 49152, "max_position_embeddings": 8192,
"num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9,
"num_key_value_heads": 3, "rms_norm_eps": 1e-5, "rope_theta": 100000, "tie_word_embeddings": true,
"torch_dtype": "bfloat16"}`
	// Llama1BConfig has the shape of Llama 3.2 1B.
	Llama1BConfig = `{"model_type": "llama", "vocab_size": 128256, "max_position_embeddings": 131072,
"num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32,
"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 500000, "tie_word_embeddings": true,
"rope_scaling": {"rope_type": "llama3", "factor": 32, "low_freq_factor": 1, "high_freq_factor": 4,
"original_max_position_embeddings": 8192}, "torch_dtype": "bfloat16"}`
	// Llama8BConfig has the shape of Llama 3.1 8B.
	Llama8BConfig = `{"model_type": "llama", "vocab_size": 128256, "max_position_embeddings": 131072,
"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32,
"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 500000, "tie_word_embeddings": false,
"rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
"original_max_position_embeddings": 8192}, "torch_dtype": "bfloat16"}`
)

const smallDecoder = `"vocab_size": 96, "max_position_embeddings": 256, "num_hidden_layers": 2, "hidden_size": 32,
"intermediate_size": 40, "num_attention_heads": 4, `

// Small holds a tiny config of each family, for checks on Seeded bases. Together they cover the stored types, tied and
// untied heads, sliding windows, and the keys of versions 4 and 5 of transformers. None of them has dropout.
var Small = map[string]string{
	"llama": `{"model_type": "llama", ` + smallDecoder + `"num_key_value_heads": 2, "tie_word_embeddings": true,
"pad_token_id": 2, "rms_norm_eps": 1e-5, "rope_theta": 500.0, "rope_scaling": {"rope_type": "llama3", "factor": 8.0,
"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}, "torch_dtype": "bfloat16"}`,
	"mistral": `{"model_type": "mistral", ` + smallDecoder + `"num_key_value_heads": 1, "sliding_window": 7,
"rope_parameters": {"rope_type": "default", "rope_theta": 1000.0}, "dtype": "float16"}`,
	"qwen2": `{"model_type": "qwen2", ` + smallDecoder + `"num_key_value_heads": 4, "use_sliding_window": true,
"sliding_window": 9, "max_window_layers": 1, "rope_theta": 1000000.0, "torch_dtype": "float32"}`,
	"qwen3": `{"model_type": "qwen3", ` + smallDecoder + `"num_key_value_heads": 2, "head_dim": 12,
"tie_word_embeddings": true, "layer_types": ["full_attention", "full_attention"], "dtype": "bfloat16"}`,
	"gpt2": `{"model_type": "gpt2", "vocab_size": 96, "n_positions": 256, "n_layer": 2, "n_embd": 24, "n_head": 3,
"bos_token_id": 1, "eos_token_id": 2, "embd_pdrop": 0.0, "resid_pdrop": 0.0, "attn_pdrop": 0.0}`,
	"bert": `{"model_type": "bert", "vocab_size": 96, "max_position_embeddings": 256, "num_hidden_layers": 2,
"hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 3, "hidden_dropout_prob": 0.0,
"attention_probs_dropout_prob": 0.0}`,
	"distilbert": `{"model_type": "distilbert", "vocab_size": 96, "max_position_embeddings": 256, "n_layers": 2,
"dim": 24, "hidden_dim": 40, "n_heads": 2, "dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0,
"dtype": "float16"}`,
}
