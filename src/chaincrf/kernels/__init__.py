"""The dynamic programs, behind one interface.

`interface` says what a back end computes, `dispatch` picks one, `ops` adds the checks on values,
and `autograd` adds the derivatives.
"""
