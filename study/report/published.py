"""The papers' own figures, as printed. The report sets them beside ours."""

from study.report.tables import Value

# "Rethinking Developmental Curricula for Contrastive Visual Learning", Tables 2 to 5, 7 and 8:
# table, learner, curriculum, mode, then training loss, ImageNet and Toybox, each with its standard error.
_RESULTS = """
2 ess       blur       early  4.25±0.002  16.12±0.32  42.82±0.77
2 ess       blur       late   4.21±0.006  21.21±0.45  45.20±0.81
2 ess       blur       dev    4.21±0.004  21.46±0.43  47.16±1.81
2 ess       blur       anti   4.30±0.003  12.75±0.38  39.70±0.39
2 moco      blur       early  4.02±0.002  15.63±0.75  42.27±0.49
2 moco      blur       late   3.94±0.002  21.96±0.08  44.91±0.33
2 moco      blur       dev    3.95±0.005  21.64±0.10  46.83±0.56
2 moco      blur       anti   4.03±0.002  14.45±0.84  42.99±1.17
2 ess       movement   early  4.24±0.006  21.44±0.31  47.84±0.45
2 ess       movement   late   4.22±0.003  20.64±0.15  46.41±0.90
2 ess       movement   dev    4.22±0.011  21.63±0.36  47.57±0.77
2 ess       movement   anti   4.24±0.004  21.43±0.56  47.29±0.71
2 moco      movement   early  3.98±0.006  22.16±0.41  47.45±0.75
2 moco      movement   late   3.95±0.002  21.32±0.07  46.54±0.24
2 moco      movement   dev    3.96±0.002  21.69±0.27  47.20±0.80
2 moco      movement   anti   3.98±0.003  21.62±0.27  45.84±0.34
2 ess       lighting   early  4.22±0.007  20.58±0.16  46.32±0.49
2 ess       lighting   late   4.32±0.005  23.63±0.22  48.28±0.40
2 ess       lighting   dev    4.30±0.001  23.99±0.06  48.65±0.52
2 ess       lighting   anti   4.24±0.005  23.22±0.28  48.33±0.40
2 moco      lighting   early  3.97±0.003  20.19±0.48  45.35±0.26
2 moco      lighting   late   4.09±0.003  24.42±0.30  46.91±0.50
2 moco      lighting   dev    4.08±0.006  23.93±0.32  47.25±0.75
2 moco      lighting   anti   4.00±0.002  23.37±0.31  47.12±0.85
3 ess       complexity early  4.35±0.005  20.28±0.28  45.05±0.47
3 ess       complexity late   4.28±0.006  20.25±0.21  46.26±0.95
3 ess       complexity dev    4.27±0.003  19.06±0.58  44.68±0.81
3 ess       complexity anti   4.36±0.002  20.42±0.01  46.73±0.45
3 moco      complexity early  4.08±0.002  20.93±0.52  44.67±0.63
3 moco      complexity late   4.05±0.004  20.51±0.19  45.38±1.05
3 moco      complexity dev    4.05±0.003  20.40±0.30  45.80±0.54
3 moco      complexity anti   4.07±0.002  21.20±0.09  46.40±1.02
4 temp-moco movement   early  7.12±0.001  31.64±0.03  47.31±0.43
4 temp-moco movement   late   7.27±0.002  31.74±0.17  47.26±0.36
4 temp-moco movement   dev    7.30±0.003  31.58±0.14  47.57±0.41
4 temp-moco movement   anti   7.09±0.003  32.15±0.10  49.44±0.85
4 temp-moco complexity early  7.28±0.009  29.59±0.17  46.29±0.40
4 temp-moco complexity late   6.89±0.003  32.06±0.06  49.18±0.33
4 temp-moco complexity dev    7.00±0.001  30.98±0.11  46.59±0.33
4 temp-moco complexity anti   7.24±0.003  31.72±0.10  47.37±0.68
5 byol      movement   early  0.200±0.001  24.98±0.05  49.49±0.97
5 byol      movement   late   0.182±0.001  23.85±0.34  48.26±1.02
5 byol      movement   dev    0.182±0.001  24.33±0.12  50.30±1.14
5 byol      complexity late   0.143±0.001  23.11±0.07  47.85±0.70
5 byol      complexity dev    0.140±0.001  23.70±0.06  48.68±0.59
7 moco      movement   early  6.69±0.003  22.09±0.16  47.39±0.78
7 moco      movement   late   6.70±0.004  21.31±0.37  46.06±0.52
7 moco      movement   dev    6.69±0.002  21.66±0.21  47.31±0.86
7 moco      movement   anti   6.71±0.005  21.55±0.35  47.43±0.74
7 moco      complexity early  6.82±0.050  20.78±0.24  45.78±0.73
7 moco      complexity late   6.81±0.006  20.58±0.21  45.76±0.74
7 moco      complexity dev    6.82±0.003  20.36±0.25  44.45±1.01
7 moco      complexity anti   6.82±0.018  20.88±0.29  47.30±0.95
8 temp-moco complexity late   6.70±0.002  34.38±0.28  49.57±0.48
8 temp-moco complexity dev    6.77±0.001  34.10±0.06  49.15±0.44
8 temp-moco complexity anti   7.04±0.001  34.28±0.11  50.56±0.58
"""
# Its Table 6: learner, curriculum, then early, late, dev and anti. Its second "Movement" is complexity.
_CONVERGENCE = """
ess       blur        0.10±0.03   0.06±0.09   0.05±0.03   -1.60±0.01
moco      blur        -0.01±0.08  -0.03±0.11  -0.00±0.10  -1.44±0.01
ess       movement    0.04±0.06   0.04±0.08   0.14±0.20   0.01±0.03
moco      movement    0.09±0.02   0.24±0.21   0.22±0.13   0.18±0.02
byol      movement    -0.11±0.09  0.12±0.09   -0.03±0.04  -
temp-moco movement    1.41±0.02   1.65±0.04   1.68±0.08   1.34±0.00
ess       lighting    0.05±0.12   0.04±0.05   0.71±0.54   0.34±0.05
moco      lighting    0.12±0.12   0.05±0.04   0.09±0.14   1.16±0.09
ess       complexity  0.17±0.13   0.13±0.09   0.11±0.12   0.15±0.08
moco      complexity  0.34±0.11   0.36±0.10   0.26±0.03   0.33±0.08
byol      complexity  -           0.01±0.03   0.08±0.04   -
temp-moco complexity  1.58±0.04   1.33±0.03   2.29±0.01   1.70±0.01
"""
# "Curriculum Learning with Infant Egocentric Videos", Tables S1 and S2: stage, order, then retrieval at
# 1, 5 and 10 on SSv2 and on UCF101.
_RETRIEVAL = """
0 untrained  10.10 42.00 64.40  10.67 20.02 26.86
1 dev        14.90 48.20 68.47  19.29 31.35 38.91
1 anti       10.07 42.67 64.27  10.70 20.18 27.04
1 random     11.67 44.50 65.50  12.53 22.39 29.63
1 adult      10.47 42.90 64.33  12.31 21.86 29.11
2 dev        21.33 58.10 75.10  22.27 36.36 45.00
2 anti       10.70 42.10 63.90  10.64 20.43 27.57
2 random     16.53 49.23 70.13  17.33 28.68 36.86
2 adult      14.30 46.03 68.67  15.75 26.67 33.96
3 dev        21.80 59.60 77.17  24.19 39.17 48.53
3 anti       17.70 51.80 70.57  20.83 33.11 40.83
3 random     20.70 55.97 73.97  22.81 36.06 44.37
3 adult      19.10 54.50 74.00  21.71 34.30 42.67
"""
# Its Table S4: 100 x the fall in loss in each stage.
_LOSS_DROPS = """
dev          4.15 4.18  3.17
anti         0.21 0.019 2.32
random       0.62 2.82  3.42
adult-first  0.22 1.59  2.86
"""
# Its authors' stored linear-probe scores: SSv2, UCF101, Toybox category, Toybox transformation.
_PROBES = """
videomae untrained  24.4 11.1 18.5 45.8
videomae dev        42.8 29.9 28.7 65.9
videomae anti       32.8 23.5 21.6 55.5
"""
# Its Table S3, by group: the people, their ages in weeks, and each one's hours.
PEOPLE = {
    "g0": ("8 to 17", (4.45, 3.77, 3.22, 5.52, 5.12, 5.21, 6.32, 2.45, 5.44, 10.38)),
    "g1": ("26 to 34", (5.39, 5.47, 4.01, 4.62, 5.36, 4.51, 6.06, 4.97, 6.28, 4.04)),
    "g2": ("43 to 51", (2.2, 5.59, 7.05, 1.27, 4.53, 5.74, 5.85, 5.36, 4.14)),
    "adult": ("", (2.62, 5.76, 1.06, 1.31, 1.41, 3.35, 4.46, 3.51, 3.64)),
}


def _value(text: str) -> Value | None:
    if text == "-":
        return None
    mean, _, error = text.partition("±")
    digits, error_digits = (len(number.partition(".")[2]) for number in (mean, error))
    return Value(float(mean), float(error) if error else None, digits=digits, error_digits=error_digits)


def _read(table: str, keys: int) -> dict[tuple[str, ...], list[Value | None]]:
    rows = [line.split() for line in table.strip().splitlines()]
    return {tuple(row[:keys]): [_value(cell) for cell in row[keys:]] for row in rows}


RESULTS = _read(_RESULTS, 4)
CONVERGENCE = _read(_CONVERGENCE, 2)
RETRIEVAL = _read(_RETRIEVAL, 2)
LOSS_DROPS = _read(_LOSS_DROPS, 1)
PROBES = _read(_PROBES, 2)
