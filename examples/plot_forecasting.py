"""
Fill a gap and forecast, with honest intervals
==============================================

Stations measure variables in different units, hour by hour. One station is out for three days, and
the last four days are still to come.
"""

# %%
import matplotlib.pyplot as plt
import pandas as pd

from sktensor_neural import NonfatTrajectory
from sktensor_neural.datasets import make_readings
from sktensor_neural.inspection import ForecastDisplay, TrajectoryDisplay
from sktensor_neural.metrics import interval_coverage

air = make_readings(n_stations=5, n_variables=3, n_days=24, random_state=0)
X, y = air.data, air.target
day = (X["time"] - X["time"].min()) / pd.Timedelta(days=1)
gap, future = (X["station"] == "station 0") & day.between(10, 13), day >= 20
train = ~gap & ~future

model = NonfatTrajectory(random_state=0).fit(X[train], y[train])

# %%
# The baseline is each cell's mean at that hour of the day. Errors are in units of each variable's
# spread, so that the largest variable does not decide alone.
readings = X.assign(y=y, known=pd.Series(y).where(train), hour=X["time"].dt.hour)
usual = readings.groupby(["station", "variable", "hour"])["known"].transform("mean")
spread = readings.groupby("variable")["known"].transform("std")
for name, rows in {"gap": gap, "future": future}.items():
    ours, baseline = (
        (((guess - y) / spread)[rows] ** 2).mean() ** 0.5 for guess in (model.predict(X), usual)
    )
    covered = interval_coverage(model, X[rows], y[rows])
    print(f"{name}: error {ours:.2f}, baseline {baseline:.2f}; 90% intervals hold {covered:.0%}")

# %%
# The other stations fill the gap. Past the end, only the daily cycle is left to go by.
ForecastDisplay.from_estimator(model, {"station": "station 0", "variable": "variable 1"}, X, y)

# %%
# A component that the data do not need stays flat, inside a wide band.
TrajectoryDisplay.from_estimator(model, "variable")
plt.show()
