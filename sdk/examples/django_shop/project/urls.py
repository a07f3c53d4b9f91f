from django.urls import path
from orders import views

urlpatterns = [
    path("orders", views.checkout),
    path("orders/<int:order_id>/refund", views.request_refund),
    path("newsletter", views.subscribe),
]
