package disk

import (
	"strings"
	"testing"
)

func TestClaim(t *testing.T) {
	dir := t.TempDir()
	release, err := Claim(dir, "worker 1")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Claim(dir, "worker 1"); err == nil || !strings.Contains(err.Error(), "another process") {
		t.Errorf("a second claim gave %v", err)
	}
	release()
	if _, err := Claim(dir, "coordinator 1"); err == nil || !strings.Contains(err.Error(), `"assay worker 1"`) {
		t.Errorf("a claim for another role gave %v", err)
	}
	if _, err := Claim(dir, "worker 0"); err == nil || !strings.Contains(err.Error(), "newer Assay, in format 1") {
		t.Errorf("a claim by an older version gave %v", err)
	}
	release, err = Claim(dir, "worker 1")
	if err != nil {
		t.Fatalf("a claim after release gave %v", err)
	}
	release()
}
