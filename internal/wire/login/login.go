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

// A Login is the content of the JSON file that assay login writes.
type Login struct {
	// Format is the version of the file's format.
	Format int `json:"format"`
	// Join is the cluster's join string, which has its addresses and the fingerprint of its certificate authority.
	Join string `json:"join"`
	// Account is the name of the account that the token belongs to.
	Account string `json:"account"`
	// Token is the account's secret token.
	Token string `json:"token"`
}

// Format is the version of the login files that this release writes. Read refuses a later version.
const Format = 1

// Read returns the login in a file, and its parsed join string. Both are nil if the file does not exist.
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

// CAFile returns the path, beside a login file, of the certificate of the cluster's certificate authority.
func CAFile(loginFile string) string { return strings.TrimSuffix(loginFile, ".json") + "-ca.pem" }

// keptPrefix returns the start of the paths to which Keep moves the earlier logins of a login file.
func keptPrefix(loginFile string) string { return strings.TrimSuffix(loginFile, ".json") + ".kept-" }

// Keep moves the login at path to a numbered file beside it, unless that login has the given token. A cluster shows
// each token only once, so a new login must not destroy an earlier one. Keep returns the new path, or "" if it moved
// nothing.
func Keep(path, token string) (kept string, err error) {
	earlier, _, err := Read(path)
	if err == nil && (earlier == nil || earlier.Token == token) {
		return "", nil
	}
	for n := 1; kept == "" || !errors.Is(err, fs.ErrNotExist); n++ {
		kept = fmt.Sprintf("%s%d.json", keptPrefix(path), n)
		_, err = os.Lstat(kept)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	if err := disk.Rename(CAFile(path), CAFile(kept)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return kept, disk.Rename(path, kept)
}

// keptLogins returns the paths of the earlier logins that Keep has put beside a login file, the oldest first.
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

// KeptToken searches the earlier logins beside a login file for the cluster with the given certificate authority. It
// returns the token of the newest such login, or "".
func KeptToken(path string, authority pki.Fingerprint) (token string) {
	for _, kept := range keptLogins(path) {
		l, join, _ := Read(kept) // a damaged login is passed over
		if l != nil && join.Authority == authority {
			token = l.Token
		}
	}
	return token
}

// Forget deletes a login file, and every earlier login beside it that has the same token.
func Forget(path string) error {
	current, _, _ := Read(path) // a damaged login is removed too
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
