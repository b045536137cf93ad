package monero

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// answering returns a daemon that gives one reply to every call.
func answering(t *testing.T, reply string) Daemon {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, reply)
	}))
	t.Cleanup(server.Close)
	endpoint, err := NewEndpoint("the daemon", server.URL, "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(endpoint.Close)
	return Daemon{endpoint}
}

func TestInputsAreUnspentOnlyIfTheDaemonSaysSoOfEach(t *testing.T) {
	for reply, want := range map[string]string{
		`{"status": "OK"}`:                                            "whether 2 inputs are spent",
		`{"status": "OK", "spent_status": [0]}`:                       "whether 2 inputs are spent",
		`{"status": "OK", "spent_status": [0, 3]}`:                    "whether 2 inputs are spent",
		`{"status": "BUSY"}`:                                          "BUSY",
		`{"status": "OK", "spent_status": [0, 0], "untrusted": true}`: "bootstrap daemon",
	} {
		_, err := answering(t, reply).Spent(t.Context(), []string{"a", "b"})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", reply, err, want)
		}
	}
	for places, want := range map[string]Place{"[0, 0]": Nowhere, "[0, 2]": InPool, "[2, 1]": InBlock} {
		got, err := answering(t, `{"status": "OK", "spent_status": `+places+`}`).Spent(t.Context(), []string{"a", "b"})
		if err != nil || got != want {
			t.Errorf("%s: got %v and %v, want %v", places, got, err, want)
		}
	}
}

func TestATransactionIsMissingOnlyIfTheDaemonSaysSo(t *testing.T) {
	if at, err := answering(t, `{"status": "OK", "missed_tx": ["a"]}`).Locate(t.Context(), "a", "b"); err == nil {
		t.Errorf("got %v", at)
	}
}

func TestASendThatFailsGivesTheDaemonsReason(t *testing.T) {
	for reply, want := range map[string]string{
		`{"status": "OK", "not_relayed": true, "reason": "Not relayed"}`:   "for: Not relayed, not_relayed",
		`{"status": "Failed", "fee_too_low": true, "double_spend": false}`: "for: fee_too_low",
		`{"status": "Failed", "reason": ""}`:                               "timed out of the pool",
	} {
		if err := answering(t, reply).Send(t.Context(), []byte{1}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", reply, err, want)
		}
	}
	if err := answering(t, `{"status": "OK", "not_relayed": false}`).Send(t.Context(), []byte{1}); err != nil {
		t.Error(err)
	}
}
