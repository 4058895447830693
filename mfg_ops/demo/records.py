"""Simulated laboratory and inspection tables. The values are plausible, but describe no real plant."""

import numpy as np
import pandas as pd
from numpy.random import Generator

CEMENT_MAKERS = np.array(["A", "B", "C"])
CEMENT_GRADES = np.array(["32.5N", "42.5R", "52.5R"])
GYPSUM_TYPES = np.array(["dihydrate", "hemihydrate", "anhydrite"])
GYPSUM_SO3_FRACTIONS = np.array([0.46, 0.55, 0.59])
WATER_RATIOS = np.array([0.35, 0.4, 0.5, 0.6])
BASE_FINENESS_CM2_G = 3300
CEMENT_MISSING_FRACTION = 0.06
CLINKER_DRIFT_MPA = 2
MILL_FAULT_INDEX = -3
MILL_FAULT_FINENESS_CM2_G = 2000
STRENGTH_TEST_DELAY = pd.Timedelta(days=28)

# The probability of each fault class, and the means of its measurements.
PLATE_FAULT_CLASSES = pd.DataFrame(
    [
        ("scratch", 0.36, 4.2, 0.4, 0.60, 0.50),
        ("dent", 0.30, 2.2, 2.0, 0.40, 0.50),
        ("scale", 0.20, 3.2, 2.5, 0.25, 0.30),
        ("edge crack", 0.10, 3.0, 0.8, 0.30, 0.06),
        ("stain", 0.04, 3.0, 2.9, 0.55, 0.50),
    ],
    columns=["fault", "probability", "log_length", "log_width", "brightness", "from_edge"],
)
FAULT_SIZE_LOG_STD = 0.45

MOLDING_GOOD_FRACTION = 0.98


def simulate_cement_lab(rng: Generator, end_time: pd.Timestamp, row_count: int = 450) -> pd.DataFrame:
    """Simulate one cement sample per day, with measurements missing at random.

    The oxides sum to about 97.5%. Samples from the last 28 days have no 28-day strength yet. The strength also depends
    on the reactivity of the clinker, which is not measured and varies over months. One recent sample was ground
    too coarsely, and will be too weak.
    """
    maker_index = rng.integers(3, size=row_count)
    grade_index = rng.choice(3, row_count, p=[0.5, 0.35, 0.15])
    # Most samples of the lowest grade contain dihydrate. For the other grades, each maker has a usual gypsum type.
    has_usual_gypsum = rng.random(row_count) < 0.8
    usual_gypsum_index = np.where(grade_index > 0, maker_index, 0)
    gypsum_index = np.where(has_usual_gypsum, usual_gypsum_index, rng.choice(3, row_count, p=[0.7, 0.2, 0.1]))
    clay_score = rng.normal(0, 1, row_count) + 0.8 * (maker_index - 1)
    gypsum_pct = 4.2 + 0.5 * grade_index - 0.5 * gypsum_index + rng.normal(0, 0.3, row_count)
    oxides = {
        "sio2": 21 + 0.6 * clay_score - 0.3 * grade_index + rng.normal(0, 0.2, row_count),
        "al2o3": 5.1 + 0.3 * clay_score + rng.normal(0, 0.1, row_count),
        "fe2o3": 3.2 + np.where(maker_index == 2, 0.25, 0) + 0.1 * clay_score + rng.normal(0, 0.06, row_count),
        "mgo": 1.6 + 0.6 * maker_index + rng.normal(0, 0.15, row_count),
        "so3": 0.5 + gypsum_pct * GYPSUM_SO3_FRACTIONS[gypsum_index] + rng.normal(0, 0.04, row_count),
        "k2o": 0.8 + 0.08 * clay_score + rng.normal(0, 0.04, row_count),
    }
    oxides["cao"] = 97.5 - sum(oxides.values()) + rng.normal(0, 0.15, row_count)
    fineness = BASE_FINENESS_CM2_G + 550 * grade_index + rng.normal(0, 150, row_count)
    fineness[MILL_FAULT_INDEX] = MILL_FAULT_FINENESS_CM2_G
    excess_fineness = fineness - BASE_FINENESS_CM2_G
    water_ratio = rng.choice(WATER_RATIOS, row_count, p=[0.15, 0.25, 0.45, 0.15])
    water_ratio[MILL_FAULT_INDEX] = WATER_RATIOS.max()
    strength = 46 + 0.007 * excess_fineness + 1.1 * (oxides["cao"] - 63) - 85 * (water_ratio - 0.5)
    strength += rng.normal(0, 1.5, row_count)
    sieve_residue = 14 * np.exp(-excess_fineness / 800 + rng.normal(0, 0.08, row_count))
    measurements = pd.DataFrame(
        {
            "gypsum_type": GYPSUM_TYPES[gypsum_index],
            "gypsum_pct": gypsum_pct.round(1),
            **{f"{name}_pct": values.round(2) for name, values in oxides.items()},
            "blaine_cm2_g": pd.array(fineness.round(-1), dtype="Int64"),
            "residue_45um_pct": sieve_residue.round(1),
            "water_ratio": water_ratio,
        }
    )
    measurements = measurements.mask(rng.random(measurements.shape) < CEMENT_MISSING_FRACTION)
    times = pd.date_range(end=end_time, periods=row_count, freq="1D")
    samples = pd.DataFrame(
        {
            "sample_id": [f"C-{number:04}" for number in range(1, row_count + 1)],
            "sampled_at": times,
            "maker": CEMENT_MAKERS[maker_index],
            "grade": CEMENT_GRADES[grade_index],
        }
    )
    strength += CLINKER_DRIFT_MPA * np.sin(rng.uniform(0, 2 * np.pi) + 2 * np.pi * np.arange(row_count) / 365)
    is_tested = times <= end_time - STRENGTH_TEST_DELAY
    return samples.join(measurements).assign(strength_28d_mpa=np.where(is_tested, strength.round(1), np.nan))


def simulate_plate_inspections(rng: Generator, end_time: pd.Timestamp, row_count: int = 1_500) -> pd.DataFrame:
    """Simulate a camera's measurements of one surface fault per steel plate, labeled with one of five classes."""
    class_indices = rng.choice(len(PLATE_FAULT_CLASSES), row_count, p=PLATE_FAULT_CLASSES["probability"])
    class_means = PLATE_FAULT_CLASSES.iloc[class_indices].reset_index(drop=True)
    length = np.exp(rng.normal(class_means["log_length"], FAULT_SIZE_LOG_STD))
    width = np.exp(rng.normal(class_means["log_width"], FAULT_SIZE_LOG_STD))
    return pd.DataFrame(
        {
            "plate_id": np.arange(1, row_count + 1),
            "inspected_at": pd.date_range(end=end_time, periods=row_count, freq="5h"),
            "steel": rng.choice(["S235", "S355"], row_count),
            "thickness_mm": rng.choice([6, 8, 12, 20], row_count),
            "length_mm": length.round(1),
            "width_mm": width.round(1),
            "area_mm2": (length * width * rng.uniform(0.5, 0.9, row_count)).round(1),
            "brightness": rng.normal(class_means["brightness"], 0.08).round(3),
            "from_edge": rng.beta(4 * class_means["from_edge"], 4 * (1 - class_means["from_edge"])).round(3),
            "line_speed_m_min": rng.normal(60, 8, row_count).round(),
            "fault": class_means["fault"],
        }
    )


def simulate_molding_cycles(rng: Generator, end_time: pd.Timestamp, row_count: int = 5_000) -> pd.DataFrame:
    """Simulate injection molding cycles with 2% defects, caused by a cold melt at low pressure or by moist resin."""
    temperature_deficit, pressure_deficit, moisture_score = rng.normal(size=(3, row_count))
    cavity = rng.integers(1, 5, row_count)
    flow_deficit = temperature_deficit + pressure_deficit
    underfill_risk = 0.7 * flow_deficit + np.where(cavity == 4, 0.3, 0)
    defect_risk = np.maximum(underfill_risk, moisture_score - 0.3) + rng.normal(0, 0.15, row_count)
    return pd.DataFrame(
        {
            "cycle_id": np.arange(1, row_count + 1),
            "started_at": pd.date_range(end=end_time, periods=row_count, freq="20min"),
            "cavity": cavity,
            "melt_temperature_c": (235 - 4 * temperature_deficit).round(1),
            "mould_temperature_c": (60 - temperature_deficit + rng.normal(0, 2, row_count)).round(1),
            "hold_pressure_bar": (620 - 25 * pressure_deficit).round(),
            "fill_time_s": (1.8 + 0.05 * flow_deficit + rng.normal(0, 0.05, row_count)).round(2),
            "resin_moisture_pct": (0.04 * np.exp(0.4 * moisture_score)).round(3),
            "result": np.where(defect_risk > np.quantile(defect_risk, MOLDING_GOOD_FRACTION), "defect", "good"),
        }
    )
