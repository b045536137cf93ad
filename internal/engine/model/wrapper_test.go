package model

import (
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

// renamed returns a safetensors file in which each tensor has the names that rename gives it.
func renamed(t *testing.T, file []byte, rename func(name string) []string) []byte {
	t.Helper()
	s, err := parseSafetensors(file)
	if err != nil {
		t.Fatal(err)
	}
	delete(s.header, metadataKey)
	entries := map[string]json.RawMessage{}
	for name, entry := range s.header {
		for _, name := range rename(name) {
			entries[name] = entry
		}
	}
	header, err := json.Marshal(entries)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, s.body)
}

func TestWeightsSavedFromAWrapperAreLoaded(t *testing.T) {
	trained := build(t, MLP{Hidden: []int{2}}, 5, 3)
	file := trained.Safetensors(trained.Initial(7))
	for _, change := range [][2]string{
		{"fc", "_orig_mod.fc"}, {"fc", "module.fc"}, {"fc", "module._orig_mod.fc"}, {"fc", "model.net.fc"},
		{"fc2.", "fc2._orig_mod."},
	} {
		wrapped := renamed(t, file, func(name string) []string {
			return []string{strings.Replace(name, change[0], change[1], 1)}
		})
		fresh := build(t, MLP{Hidden: []int{2}}, 5, 3)
		err := fresh.StartFrom(wrapped, make([]bool, 4))
		if err != nil || !slices.Equal(fresh.Initial(1), trained.Initial(7)) {
			t.Errorf("%s was not loaded: %v", change[1], err)
		}
	}
	twice := renamed(t, file, func(name string) []string { return []string{"ema." + name, "model." + name} })
	err := build(t, MLP{Hidden: []int{2}}, 5, 3).StartFrom(twice, make([]bool, 4))
	if err == nil || !strings.Contains(err.Error(), `the prefixes "ema." and "model."`) {
		t.Errorf("two copies of the model gave %v", err)
	}
}

func TestImagesWithTheirChannelsLastAreNamedAsTheCause(t *testing.T) {
	if got := (CNN{Channels: []int{4, 4}}).tooSmall([]int{8, 8, 3}); !strings.Contains(got.Error(), "channels_last") {
		t.Error(got)
	}
	if got := (CNN{Channels: []int{4, 4}}).tooSmall([]int{3, 2, 2}); strings.Contains(got.Error(), "channels_last") {
		t.Error(got)
	}
}
