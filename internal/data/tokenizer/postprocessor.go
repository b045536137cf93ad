package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

// A postProcessorSpec is the "post_processor" section of a tokenizer.json, which adds special tokens around a text.
// Each type uses some of the fields.
type postProcessorSpec struct {
	Type       string               `json:"type"`
	Processors []*postProcessorSpec `json:"processors"`
	// Single is the template for one text. Each item is either a special token or the text itself.
	Single        []struct{ SpecialToken, Sequence *struct{ ID string } } `json:"single"`
	SpecialTokens map[string]struct{ IDs []int32 }                        `json:"special_tokens"`
	// CLS and SEP each hold a token's text and then its id.
	CLS [2]any `json:"cls"`
	SEP [2]any `json:"sep"`
}

// apply adds the post-processor's tokens to the tokenizer's Prefix and Suffix. A nil post-processor adds none.
func (s *postProcessorSpec) apply(t *Tokenizer) error {
	if s == nil {
		return nil
	}
	switch s.Type {
	case "ByteLevel": // This one changes only the offsets of tokens, which are not computed here.
		return nil
	case "Sequence":
		for _, step := range s.Processors {
			if err := step.apply(t); err != nil {
				return err
			}
		}
		return nil
	case "BertProcessing", "RobertaProcessing":
		cls, hasCLS := s.CLS[1].(float64)
		sep, hasSEP := s.SEP[1].(float64)
		if !hasCLS || !hasSEP {
			return fmt.Errorf("the post_processor %s lacks the id of cls or sep", s.Type)
		}
		t.Prefix, t.Suffix = slices.Insert(t.Prefix, 0, int32(cls)), append(t.Suffix, int32(sep))
		return nil
	case "TemplateProcessing":
		return s.applyTemplate(t)
	}
	return fmt.Errorf("the post_processor %q is not supported", s.Type)
}

func (s *postProcessorSpec) applyTemplate(t *Tokenizer) error {
	var prefix []int32
	texts := 0
	for _, item := range s.Single {
		switch {
		case item.SpecialToken == nil:
			texts++
		case texts == 0:
			prefix = append(prefix, s.SpecialTokens[item.SpecialToken.ID].IDs...)
		default:
			t.Suffix = append(t.Suffix, s.SpecialTokens[item.SpecialToken.ID].IDs...)
		}
	}
	if texts != 1 {
		return errors.New("the post_processor's template must hold the text exactly once")
	}
	t.Prefix = append(prefix, t.Prefix...)
	return nil
}
