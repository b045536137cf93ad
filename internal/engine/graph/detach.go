package graph

// Detach returns x as a value through which no gradient flows. It costs nothing.
func (g *Graph) Detach(x Value) Value { return g.add(opKnownGradients, Attributes{}, g.Shape(x), x) }
