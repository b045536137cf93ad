package chat

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// These templates imitate the habits of several families of models.
const (
	tagged = `{% for m in messages %}<turn>{{ m.role }}:{{ m.content | trim }}<end>
{% endfor %}{% if add_generation_prompt %}<turn>assistant:{% endif %}`
	// This one moves the system prompt into the last question, so a longer chat does not start like a shorter one.
	movingSystem = `{% for m in messages[1:] %}{% if m.role == 'assistant' %} {{ m.content }} {{ eos_token }}` +
		`{% else %}[{{ messages[0].content if loop.revindex <= 2 }}{{ m.content }}]{% endif %}{% endfor %}`
	// This one shows only the last turn's reasoning.
	reasoning = `{% for m in messages %}<turn>{{ m.role }}:{% if loop.last and m.role == 'assistant' %}` +
		`({{ m.reasoning | default('none') }}){% endif %}{{ m.content }}<end>{% endfor %}` +
		`{% if add_generation_prompt %}<turn>assistant:{% endif %}`
	// This one ends a call of a tool with a token of its own.
	calling = `{% for m in messages %}<turn>{{ m.role }}:{% if m.tool_calls %}{{ m.tool_calls | tojson }}<wait_end>` +
		`{% else %}{{ m.content }}<end>{% endif %}{% endfor %}{% if add_generation_prompt %}<turn>assistant:{% endif %}`
	strict = `{% for m in messages %}{% if m.role == 'tool' and not messages[loop.index0 - 1].tool_calls %}` +
		`{{ raise_exception('no call') }}{% endif %}{% endfor %}` + calling
	headersOnly = `{% for m in messages %}<turn>{{ m.role }}:{{ m.content }}{% endfor %}`
	unended     = `{% for m in messages %}{{ m.role }}: {{ m.content }}. {% endfor %}`
)

// marked renders messages, and puts ⟦ and ⟧ around each of the assistant's turns. A message is JSON, or a role and a
// text with = between them.
func marked(t *testing.T, source string, messages ...string) (string, error) {
	template, err := Parse(source, map[string]string{"eos_token": "</s>"}, []string{"<turn>", "<end>", "<wait_end>"})
	jobtest.Check(t, err)
	var c Conversation
	for _, text := range messages {
		role, content, _ := strings.Cut(text, "=")
		message := Say(role, content)
		if strings.HasPrefix(text, "{") {
			message = Message{Role: Assistant, JSON: json.RawMessage(text)}
		}
		c.Messages = append(c.Messages, message)
	}
	text, turns, err := template.Mark(c, 0, func(start string) bool { return strings.Contains(start, "full") })
	for _, turn := range slices.Backward(turns) {
		text = text[:turn.Start] + "⟦" + text[turn.Start:turn.End] + "⟧" + text[turn.End:]
	}
	return text, err
}

func TestATurnIsItsTextAndTheTokenThatEndsIt(t *testing.T) {
	const call = `{"role": "assistant", "content": "", "tool_calls": [{"z": 1, "a": 2.5}]}`
	const called = `<turn>user:q<end><turn>assistant:⟦[{"z": 1, "a": 2.5}]<wait_end>⟧<turn>tool:3<end>` +
		`<turn>assistant:⟦a<end>⟧`
	for _, c := range []struct {
		template string
		messages []string
		want     string
	}{
		{
			tagged, []string{"user=same", "assistant= same ", "user=q", "assistant=a<end>b"},
			"<turn>user:same<end>\n<turn>assistant:⟦same<end>⟧\n<turn>user:q<end>\n<turn>assistant:⟦a<end>b<end>⟧\n",
		},
		{
			movingSystem, []string{"system=S", "user=q", "assistant=a", "user=r", "assistant=b"},
			"[q] ⟦a </s>⟧[Sr] ⟦b </s>⟧",
		},
		{
			reasoning, []string{"user=q", "assistant=a", "assistant=b"},
			"<turn>user:q<end><turn>assistant:⟦a<end>⟧<turn>assistant:(none)⟦b<end>⟧",
		},
		{
			reasoning, []string{"user=q", `{"role": "assistant", "content": "a", "reasoning": "now"}`},
			"<turn>user:q<end><turn>assistant:⟦(now)a<end>⟧",
		},
		{
			tagged, []string{"assistant=full", "assistant=b"},
			"<turn>assistant:⟦full<end>⟧\n<turn>assistant:b<end>\n",
		},
		{calling, []string{"user=q", call, "tool=3", "assistant=a"}, called},
		{strict, []string{"user=q", call, "tool=3", "assistant=a"}, called},
		{
			headersOnly, []string{"assistant=a", "user=q", "assistant=b"},
			"<turn>assistant:⟦a<turn>⟧user:q<turn>assistant:⟦b</s>⟧",
		},
	} {
		if got, err := marked(t, c.template, c.messages...); err != nil || got != c.want {
			t.Errorf("%q:\ngot  %q, %v\nwant %q", c.messages, got, err, c.want)
		}
	}
}

func TestAChatThatCannotBeMarkedIsRefused(t *testing.T) {
	for template, says := range map[string]string{
		unended:                     "message 1: the chat template puts no special token",
		`{{ messages[1].content }}`: "message 1: the chat template leaves this message out",
		`{{ raise_exception('roles must alternate') }}`: "roles must alternate",
	} {
		if _, err := marked(t, template, "assistant=a", "user=q"); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%s: got %v, want %s", template, err, says)
		}
	}
}

func TestAMessageThatTheTemplateWouldDropIsRefused(t *testing.T) {
	const noSystem = `{% for m in messages if m.role != 'system' %}{{ m.content }}<end>{% endfor %}`
	if _, err := marked(t, noSystem, "system=s", "assistant=a"); !strings.Contains(fmt.Sprint(err), "the role system") {
		t.Errorf("got %v", err)
	}
}

func TestATemplateThatWouldBeMisreadIsRefused(t *testing.T) {
	for template, says := range map[string]string{
		"a {{ m.content": "never closed", "{%- raw %}a{% endraw %}": "raw",
		"{% macro m(a=m()) %}{% endmacro %}{{ m() }}": "default value",
	} {
		if _, err := Parse(template, nil, nil); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%s: got %v", template, err)
		}
	}
}

func TestOnlyEndlessRecursionIsAnError(t *testing.T) {
	const countDown = "{%- macro m(n, end='(') -%}{{ m(n - 1) if n else end }}{%- endmacro %}{{ m(100) }}"
	if got, err := marked(t, countDown, "user=q"); err != nil || got != "(" {
		t.Errorf("got %q, %v", got, err)
	}
	for _, template := range []string{
		"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
		"{% macro a() %}{{ b() }}{% endmacro %}{%- macro b() -%}{{ a() }}{% endmacro %}{{ a() }}",
		"{% macro m() %}{{ caller(caller) }}{% endmacro %}{% call(f) m() %}{{ f(f) }}{% endcall %}",
	} {
		if _, err := marked(t, template, "user=q"); fmt.Sprint(err) != errTooDeep.Error() {
			t.Errorf("%s: got %.300v", template, err)
		}
	}
}

func TestTodaysDateNeverReachesTheText(t *testing.T) {
	if got, err := marked(t, `{{ strftime_now('%d %b %Y') }}`, "user=q"); got != "26 Jul 2024" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestATagTrimsOnlyTheTextBesideIt(t *testing.T) {
	for template, want := range map[string]string{
		"{% if true %}{{ 'a' }}\nb{% endif %}":                                    "a\nb",
		"a {{ 'b' }}{%- if true -%}{{ '}}' }} c{% endif %}":                       "a b}} c",
		"  {% if true %}\r\n\t{# note #}\n a {% endif %}\nb\n\n":                  " a b\n",
		"  {%+ if true +%}\na{% endif %}":                                         "  \na",
		"{% macro m() %}in{% endmacro %}{{ m() }}{% set x %}y{% endset %}{{ x }}": "iny",
	} {
		if got, err := marked(t, template, "user=q"); err != nil || got != want {
			t.Errorf("%q: got %q, %v, want %q", template, got, err, want)
		}
	}
}

func TestToJSONWritesWhatPythonDoes(t *testing.T) {
	const message = `{"z": [2.0, 1e-5, 7, true, null, []], "a": "<\u00e9\u2028\u0001\n\"\ud83d\udd2c"}`
	const text = "\"<\u00e9\u2028\\u0001\\n\\\"\U0001f52c\""
	for filter, want := range map[string]string{
		"tojson": `{"z": [2.0, 1e-05, 7, true, null, []], "a": ` + text + `}`,
		"tojson(indent=1)": "{\n \"z\": [\n  2.0,\n  1e-05,\n  7,\n  true,\n  null,\n  []\n ],\n \"a\": " + text +
			"\n}",
		"tojson(sort_keys=true, ensure_ascii=true, separators=(',', ':'))": `{"a":` +
			`"<\u00e9\u2028\u0001\n\"\ud83d\udd2c",` +
			`"z":[2.0,1e-05,7,true,null,[]]}`,
	} {
		template, err := Parse("{{ messages[0] | "+filter+" }}", nil, nil)
		jobtest.Check(t, err)
		got, err := template.Render(Conversation{Messages: []Message{{JSON: json.RawMessage(message)}}}, false)
		if err != nil || got != want {
			t.Errorf("%s: got %q, %v, want %q", filter, got, err, want)
		}
	}
}
