package pretrained

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A settings reads one JSON object of config.json. It remembers the first mistake, and which keys have been read.
type settings struct {
	path   string // the keys that lead to the object, each followed by a dot
	values map[string]json.RawMessage
	read   map[string]bool
	err    *error
}

func (s settings) fail(key, format string, args ...any) {
	if *s.err == nil {
		*s.err = fmt.Errorf("config.json sets %.100s to %.100s, %s",
			s.path+key, strings.Join(strings.Fields(string(s.values[key])), " "), fmt.Sprintf(format, args...))
	}
}

// has reports whether a key is present and not null.
func (s settings) has(key string) bool { return s.values[key] != nil && !s.isNull(key) }

func (s settings) isNull(key string) bool { return string(s.values[key]) == "null" }

// get returns a key's value, or otherwise if the key is absent or null.
func get[T any](s settings, key string, otherwise T) T {
	s.read[key] = true
	var value T
	if !s.has(key) {
		return otherwise
	} else if json.Unmarshal(s.values[key], &value) != nil {
		s.fail(key, "which is of the wrong type")
		return otherwise
	}
	return value
}

// count returns a whole number from 1 to most.
func (s settings) count(key string, otherwise, most int) int {
	n := get(s, key, otherwise)
	if s.has(key) && (n < 1 || n > most) {
		s.fail(key, "and it must be from 1 to %d", most)
		return otherwise
	}
	return n
}

// positive returns a number that is above 0 in float32, and finite.
func (s settings) positive(key string, otherwise float64) float64 {
	x := get(s, key, otherwise)
	if !(x >= 1e-30 && x <= 1e30) {
		s.fail(key, "and it must be from 1e-30 to 1e30")
	}
	return x
}

// chance returns the probability of a dropout.
func (s settings) chance(key string, otherwise float64) float64 {
	p := get(s, key, otherwise)
	if p < 0 || p >= 1 {
		s.fail(key, "and it must be at least 0 and below 1")
	}
	return p
}

// oneOf returns a key's value, which must be among the choices. The first choice is the default.
func oneOf[T comparable](s settings, key string, choices ...T) T {
	value := get(s, key, choices[0])
	if !slices.Contains(choices, value) {
		list := strings.ReplaceAll(strings.Trim(fmt.Sprint(choices), "[]"), " ", ", ")
		s.fail(key, "and Assay supports only %s", list)
		return choices[0]
	}
	return value
}

// object returns the settings under a key. They are empty if the key is absent.
func (s settings) object(key string) settings {
	return settings{s.path + key + ".", get(s, key, map[string]json.RawMessage{}), map[string]bool{}, s.err}
}

// ignore marks keys that change nothing in what Assay computes.
func (s settings) ignore(keys ...string) {
	for _, key := range keys {
		s.read[key] = true
	}
}

// refuseUnread fails on the first key that nothing has read, unless the key is switched off or plainly holds a note.
func (s settings) refuseUnread() {
	for _, key := range slices.Sorted(maps.Keys(s.values)) {
		isOff := slices.Contains([]string{"null", "false", "{}", "[]"}, string(s.values[key]))
		isNote := strings.HasPrefix(key, "_") || strings.HasPrefix(key, "unsloth") ||
			strings.HasSuffix(key, "_version") || strings.HasSuffix(key, "_token_id") ||
			strings.HasSuffix(key, "_token_ids")
		if !s.read[key] && !isOff && !isNote {
			s.fail(key, "and Assay does not know that setting; "+
				"if it does not change what the model computes, remove it from a copy of the model's folder")
		}
	}
}

// harmless lists the keys of any family that change nothing in training: notes, the settings of generation and of other
// heads, and options of other programs.
var harmless = strings.Fields(`
	architectures id2label label2id num_labels finetuning_task task_specific_params tokenizer_class model_name name
	use_cache cache_implementation gradient_checkpointing attn_implementation return_dict output_past torchscript
	output_attentions output_hidden_states output_scores return_dict_in_generate chunk_size_feed_forward use_bfloat16
	transformers.js_config is_llama_config pretraining_tp max_sequence_length tie_weights_ prefix
	max_length min_length max_new_tokens do_sample early_stopping num_beams num_beam_groups diversity_penalty
	temperature top_k top_p typical_p repetition_penalty length_penalty no_repeat_ngram_size
	encoder_no_repeat_ngram_size num_return_sequences bad_words_ids suppress_tokens begin_suppress_tokens`)
