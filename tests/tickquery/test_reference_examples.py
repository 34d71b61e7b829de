"""Expressions whose values are given in KX's reference pages, each beside that value as a literal."""

import pytest

from tests.support.sources import q
from tickcore.q.values import Vector

SETUP = """
    t:([]c1:`a`b`c;c2:10 20 30;c3:1.1 2.2 3.3);
    n:([]n:`x`y`x`z`z`y;p:0 15 12 20 25 14);
    times:09:15:37 09:29:01 09:29:15 09:29:15 09:30:01 09:35:27;
"""

ARITHMETIC = """
    2*3+4                                   => 14
    3 4 5-2                                 => 1 2 3
    (10;20 30)+(2;3 4)                      => (12;23 34)
    5+`a`b!100 200                          => `a`b!105 205
    2000.11.22 - 03:44:55.666               => 2000.11.21D20:15:04.334000000
    type each (55-1i;1b+1b;1h*1h;1+1e;2024.01.02-2024.01.01;09:30+00:00:01) => -7 -6 -6 -8 -6 -18h
    1b%0b                                   => 0w
    00:00:10.000000000 % 00:00:05.000000000 => 2f
    7 div 2 3 4                             => 3 2 1
    -7 div -2.5 -2 2 2.5                    => 2 3 -4 -3
    (7f div 2;6i div 4;7h div 3)            => (3f;1i;2i)
    2014.10.13 div 365                      => 2000.01.15
    -3 -2 -1 0 1 2 3 4 mod 3                => 0 1 2 0 1 2 0 1
    -7 mod -2.5 -2 2 2.5                    => -2 -1 1 0.5
    3 xbar til 7                            => 0 0 0 3 3 3 6
    2.5 xbar til 7                          => 0 0 0 2.5 2.5 5 5
    5 xbar 11:00 + 0 2 3 5 7 11 13          => 11:00 11:00 11:00 11:05 11:05 11:10 11:10
    -1+`date$3+3 xbar `month$2019.11.19     => 2019.12.31
    "sat"&"cow"                             => "cat"
    98&"c"                                  => "b"
    `nobody^`tom`dick``harry                => `tom`dick`nobody`harry
    5^0N 2 3i                               => 5 2 3
    `int$6.1 6.6 -6.1 -6.6                  => 6 7 -6 -7i
    1h$1 0 2                                => 101b
    `float$0Wh                              => 32767f
    `$"   IBM   "                           => `IBM
    {x$2015.10.28D03:55:58} each `year`dd`mm`hh`uu`ss => 2015 28 10 3 55 58i
"""
COMPARISON = """
    "hello" = "world"                       => 00010b
    0>(1i;-2;0h;1b;0N;-0W)                  => 010011b
    (1 + 1e-13) = 1                         => 1b
    (1e12=1e12-1;1e13=1e13-1)               => 01b
    (`alpha>`omega;0Nh=0n;0Ni<neg 0w)       => 011b
    (2024.01.02+times)=09:29                => 011100b
    (2024.01.02+times)>09:29                => 000011b
    (`timespan$times)=09:29                 => 000000b
    (`timespan$times)>09:29                 => 011111b
    1 3 10 6 4 within 2 6                   => 01011b
    2 5 6 within (1 2 6;3 5 7)              => 111b
    `dd`ccc`ccc within `c`d                 => 011b
    1 3 7 6 4 in 5 4 1 6                    => 10011b
    "wx" in ("acdexyz";"abcd";"wx")         => 1b
    1 2. in 2                               => 01b
    ("brown";"drown";"grown") like "?rown"  => 111b
    ("roam";"rome") like "ro[^ab]?"         => 01b
    ("br0wn" like "br[3-6]wn";"br]wn" like "[bf]r[]]wn";"a[c" like "a[[]c") => 011b
    (`$("ab*c";"abcc")) like "ab[*]c"       => 10b
    differ 96.100000000000009 96.099999999999994 => 10b
    (1~1h;1f~1-1e-13)                       => 01b
"""
AGGREGATES = """
    (sum 2 3 0N 7;sum 0n 8;sum "abc")       => (12;8f;294i)
    (avg 1 0n 2 3;avg 1.0 0w;avg -0w 0w)    => 2 0w 0n
    2 0N 4 5 wavg 1 2 0N 8                  => 6f
    (2 3 4 wsum 1 2 4;2 wsum 1 2 4)         => (24f;14)
    (max 0N 5 0N 1 3;max 0N 0N;min 0N 5 1;min 0N 0N) => 5 -0W 1 0W
    (max "genie";min "genie")               => "ne"
    med 10 34 23 123 5 56                   => 28.5
    sum ([]a:10 21 3;b:4 5 6)               => `a`b!34 15
    sums 2 3 0N 7                           => 2 5 5 12
    avgs 1 2 3 0n 4 -0w 0w                  => 1 1.5 2 2 2.5 -0w 0n
    maxs 0N 5 0N 1 3                        => -0W 5 5 5 5
    mins 0N 5 0N 1 3                        => 0W 5 5 1 1
    mins "genie"                            => "geeee"
    3 msum 0N 2 3 5 0N 11                   => 0 2 5 10 8 16
    5 mavg 0N 2 0N 5 7 0N                   => 0n 2 2 3.5,14 14%3
    3 mmax 0N -3 -2 0N 1 0                  => -0W -3 -2 -2 1 1
    3 mmin 0N -3 -2 1 0N -0W                => 0N 0N 0N -3 0N 0N
    deltas 1 4 9 16                         => 1 3 5 7
    fills 0N 2 3 0N 0N 7 0N                 => 0N 2 3 3 3 7 7
    fills `x``y```z                         => `x`x`y`y`y`z
"""
QUERIES = """
    cols select c1, c1, 2*c2, c2+c3, string c3 from t => `c1`c11`x`c2`c3
    select i, c1 from t                     => ([]x:0 1 2;c1:`a`b`c)
    cols select count i, c2 wavg c3 by 5 xbar c2 from t => `c2`x`c3
    exec c1 from t where i in 0 2           => `a`c
    exec c1 from t where 101b               => `a`c
    exec c1 from t where c2>15,c3<3.0       => enlist `b
    select by n from n                      => ([n:`x`y`z]p:12 14 25)
    select p by n from n                    => ([n:`x`y`z]p:(0 12;15 14;20 25))
    ungroup select p by n from n            => ([]n:`x`x`y`y`z`z;p:0 12 15 14 20 25)
    ?[n;((>;`p;0);(in;`n;enlist`x`y));(1#`k)!1#`n;`m`s!((max;`p);(sum;`p))] => ([k:`x`y]m:12 15;s:12 29)
    ?[n;();();`n]                           => `x`y`x`z`z`y
    ?[n;();();`n`p!`n`p]                    => `n`p!(`x`y`x`z`z`y;0 15 12 20 25 14)
    ?[n;();`n;`p]                           => `x`y`z!(0 12;15 14;20 25)
    exec from n                             => `n`p!(`y;14)
    exec q:sum p by n from n                => `x`y`z!([]q:12 29 45)
    exec sum p by k:n from n                => ([]k:`x`y`z)!12 29 45
    exec p, distinct n from n               => `p`n!(0 15 12 20 25 14;`x`y`z)
    exec p from update p:max p by n from n where p>0 => 0 15 12 25 25 15
    ![n;enlist (>;`p;0);(enlist `n)!enlist `n;(enlist `p)!enlist (max;`p)]`p => 0 15 12 25 25 15
    cols ![t;();0b;enlist `c2]              => `c1`c3
    ![t;enlist (=;`c1; enlist `b);0b;`symbol$()]`c2 => 10 30
    {[x;y]select from ([]a:0 1;b:2 3) where a=x,b=y}[0;2] => ([]a:enlist 0;b:enlist 2)
    (([]a:1 2 3;b:`I`J`K;c:10 20 30) lj ([a:1 3;b:`I`K]c:1 2;d:10 20))`c`d => (1 20 2;10 0N 20)
    ([]a:1 2;b:`x`y;c:10 20) lj ([a:1 2]b:``z;c:1 0N) => ([]a:1 2;b:``z;c:1 0N)
    exec px from aj[`s`t;([]t:1 3 4;s:`m`i`g);([]t:0 0 0 2;s:`i`m`m`i;px:100 99 101 98)] => 101 98 0N
"""


@pytest.mark.parametrize(
    "line", (ARITHMETIC + COMPARISON + AGGREGATES + QUERIES).replace("\n\n", "\n").strip().splitlines()
)
def test_a_worked_example_gives_its_value(line):
    text, expected = line.split("=>")
    result, value = q(SETUP + text), q(expected)
    if isinstance(value, Vector) and value.data.dtype.kind == "f":
        assert result.qtype is value.qtype
        assert result.data == pytest.approx(value.data, nan_ok=True)
    else:
        assert result == value
