package idxtest

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
)

// Table writes a CSV file of 400 rows with the columns x and y, and returns its path. row gives the cells of each row.
func Table(t testing.TB, row func(i int) (x, y any)) string {
	t.Helper()
	text := "x,y\n"
	for i := range 400 {
		x, y := row(i)
		text += fmt.Sprintf("%v,%v\n", x, y)
	}
	return filepath.Join(Folder(t, map[string][]byte{"t.csv": []byte(text)}), "t.csv")
}

// Prices writes a Table whose labels are large real numbers, nearly linear in x, and returns its path.
func Prices(t testing.TB) string {
	t.Helper()
	return Table(t, func(i int) (any, any) { return i, 200_000 + 3_000*i + 1000*(i%3) })
}

// NoisyLine writes a Table whose labels are a line with much noise, and returns its path. A network that trains on a
// few of its rows first learns the line, and then the noise.
func NoisyLine(t testing.TB) string {
	t.Helper()
	dice := rand.New(rand.NewPCG(1, 2))
	return Table(t, func(i int) (any, any) { return i, float64(i+dice.IntN(600)) + 0.5 })
}
