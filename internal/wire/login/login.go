// Package login stores the join string and the token that assay login was given, so that later commands need neither.
package login

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
)

// A Login is what assay login stores.
type Login struct {
	Format  int    `json:"format"`
	Join    string `json:"join"`
	Account string `json:"account"`
	Token   string `json:"token"`
}

const Format = 1

// Read returns the login in a file, or nil if there is no such file.
func Read(path string) (*Login, *client.Join, error) {
	text, readErr := os.ReadFile(path)
	if errors.Is(readErr, fs.ErrNotExist) {
		return nil, nil, nil
	}
	var l Login
	if readErr != nil {
		return nil, nil, readErr
	} else if json.Unmarshal(text, &l) == nil && l.Format > Format {
		return nil, nil, fmt.Errorf("%s is from a newer version of Assay", path)
	}
	join, err := client.ParseJoin(l.Join)
	if err != nil {
		return nil, nil, fmt.Errorf("%s is damaged; assay logout removes it", path)
	}
	return &l, &join, nil
}

// CAFile returns where the certificate authority of a login's cluster is stored.
func CAFile(loginFile string) string { return strings.TrimSuffix(loginFile, ".json") + "-ca.pem" }

// keptPrefix starts the paths of the logins that later ones have taken the place of.
func keptPrefix(loginFile string) string { return strings.TrimSuffix(loginFile, ".json") + ".kept-" }

// Keep moves a stored login aside unless it has this token, since a cluster shows each token only once.
// It returns the new path, or "".
func Keep(path, token string) (kept string, err error) {
	earlier, _, err := Read(path)
	if err == nil && (earlier == nil || earlier.Token == token) {
		return "", nil
	}
	for n := 1; kept == "" || !errors.Is(err, fs.ErrNotExist); n++ {
		kept = fmt.Sprintf("%s%d.json", keptPrefix(path), n)
		if _, err = os.Lstat(kept); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	if err := disk.Rename(CAFile(path), CAFile(kept)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return kept, disk.Rename(path, kept)
}

// keptLogins returns the paths of the logins that are kept beside one, the earliest first.
func keptLogins(path string) (kept []string) {
	entries, _ := os.ReadDir(filepath.Dir(path)) // a missing directory has none
	numbers := map[string]int{}
	for _, entry := range entries {
		number, isKept := strings.CutPrefix(entry.Name(), filepath.Base(keptPrefix(path)))
		n, err := strconv.Atoi(strings.TrimSuffix(number, ".json"))
		if isKept && err == nil {
			numbers[filepath.Join(filepath.Dir(path), entry.Name())] = n
		}
	}
	return slices.SortedFunc(maps.Keys(numbers), func(a, b string) int { return cmp.Compare(numbers[a], numbers[b]) })
}

// KeptToken returns the token of the latest kept login to the cluster of an authority, or "".
func KeptToken(path string, authority pki.Fingerprint) (token string) {
	for _, kept := range keptLogins(path) {
		l, join, _ := Read(kept) // a damaged one is passed over
		if l != nil && join.Authority == authority {
			token = l.Token
		}
	}
	return token
}

// Forget removes a stored login, and each kept one that has the same token.
func Forget(path string) error {
	current, _, _ := Read(path) // a damaged one is removed too
	for _, kept := range keptLogins(path) {
		l, _, _ := Read(kept)
		if l == nil || current == nil || l.Token != current.Token {
			continue
		}
		if err := os.Remove(kept); err != nil {
			return err
		}
	}
	return os.Remove(path)
}
